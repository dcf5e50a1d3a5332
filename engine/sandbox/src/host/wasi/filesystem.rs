//! The granted folder as WASI sees it. wasmtime keeps it read-only and its paths inside. This adds that nothing blocks,
//! no file tells the time, listings are sorted, and few files are open at once.

use std::{
    collections::HashMap,
    fs::File,
    sync::{Arc, Weak},
    vec,
};

use wasmtime::component::{ComponentNamedList, Lift, Linker, LinkerInstance, Lower, Resource};
use wasmtime_wasi::{
    filesystem::{Descriptor, WasiFilesystemView},
    p2::{
        FsError, FsResult,
        bindings::filesystem::types::{
            DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, DirectoryEntryStream, ErrorCode,
            HostDescriptor, HostDirectoryEntryStream, OpenFlags, PathFlags,
        },
    },
};

use crate::{Failure, FailureKind, host::Host, limits::MAX_OPEN_FILES};

/// The version that wasmtime-wasi defines, which also serves guests built for an earlier one.
const INTERFACE: &str = "wasi:filesystem/types@0.2.12";

#[derive(Default)]
pub(super) struct Opened {
    /// A stream keeps its file open after the descriptor is gone, so descriptors cannot be counted instead.
    files: Vec<Weak<File>>,
    /// By the handle of its stream, the rest of each listing.
    listings: HashMap<u32, vec::IntoIter<DirectoryEntry>>,
}

type Handle = Resource<Descriptor>;

pub(super) fn add_to_linker(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    let types = &mut linker.instance(INTERFACE)?;
    replace(types, "[method]descriptor.stat", |host, (file,): (Handle,)| {
        Box::pin(async move { host.filesystem().stat(file).await.map(timeless) })
    })?;
    replace(types, "[method]descriptor.stat-at", |host, (folder, flags, path): (Handle, PathFlags, String)| {
        Box::pin(async move { host.filesystem().stat_at(folder, flags, path).await.map(timeless) })
    })?;
    replace(types, "[method]descriptor.open-at", |host, arguments| Box::pin(open_at(host, arguments)))?;
    replace(types, "[method]descriptor.read-directory", |host, (folder,)| Box::pin(list(host, folder)))?;
    replace(
        types,
        "[method]directory-entry-stream.read-directory-entry",
        |host, (stream,): (Resource<DirectoryEntryStream>,)| {
            Box::pin(async move { Ok(host.wasi.opened.listings.get_mut(&stream.rep()).and_then(Iterator::next)) })
        },
    )
}

type Answer<'a, T> = std::pin::Pin<Box<dyn Future<Output = FsResult<T>> + Send + 'a>>;

fn replace<Arguments, T>(
    interface: &mut LinkerInstance<'_, Host>,
    name: &str,
    function: fn(&mut Host, Arguments) -> Answer<'_, T>,
) -> wasmtime::Result<()>
where
    Arguments: ComponentNamedList + Lift + 'static,
    T: Lower + 'static,
{
    interface.func_wrap_async(name, move |mut store, arguments| {
        Box::new(async move {
            match function(store.data_mut(), arguments).await {
                Ok(value) => Ok((Ok(value),)),
                Err(error) => Ok((Err::<T, ErrorCode>(error.downcast()?),)),
            }
        })
    })
}

fn timeless(stat: DescriptorStat) -> DescriptorStat {
    DescriptorStat {
        data_access_timestamp: None,
        data_modification_timestamp: None,
        status_change_timestamp: None,
        ..stat
    }
}

async fn open_at(
    host: &mut Host,
    (folder, path_flags, path, open_flags, flags): (Handle, PathFlags, String, OpenFlags, DescriptorFlags),
) -> FsResult<Handle> {
    use DescriptorType::{Directory, RegularFile, SymbolicLink};
    // Opening a FIFO or a device could block for ever. Where this fails, opening does too, with the apter error.
    let found = host.filesystem().stat_at(Resource::new_borrow(folder.rep()), path_flags, path.clone()).await;
    if found.is_ok_and(|stat| !matches!(stat.type_, RegularFile | Directory | SymbolicLink)) {
        return Err(ErrorCode::NotPermitted.into());
    }
    host.wasi.opened.files.retain(|file| file.strong_count() > 0);
    if host.wasi.opened.files.len() >= MAX_OPEN_FILES {
        let message = format!("went over its limit of {MAX_OPEN_FILES} open files; close each after use");
        return Err(FsError::trap(Failure::new(FailureKind::Memory, message)));
    }
    let opened = host.filesystem().open_at(folder, path_flags, path, open_flags, flags).await?;
    host.wasi.opened.files.push(Arc::downgrade(match host.wasi.handles.get(&opened)? {
        Descriptor::File(file) => &file.file,
        Descriptor::Dir(folder) => &folder.dir,
    }));
    Ok(opened)
}

async fn list(host: &mut Host, folder: Handle) -> FsResult<Resource<DirectoryEntryStream>> {
    let stream = host.filesystem().read_directory(folder).await?;
    let mut entries = Vec::new();
    loop {
        match host.filesystem().read_directory_entry(Resource::new_borrow(stream.rep())).await {
            Ok(Some(entry)) => entries.push(entry),
            Ok(None) => break,
            // Names that are not UTF-8 are left out, as in `files`.
            Err(error) if error.downcast_ref() == Some(&ErrorCode::IllegalByteSequence) => {}
            Err(error) => return Err(error),
        }
    }
    entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    host.wasi.opened.listings.insert(stream.rep(), entries.into_iter());
    Ok(stream)
}
