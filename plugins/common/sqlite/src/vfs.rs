//! Lets SQLite read files of the granted folder, page by page. Nothing is written, and so nothing is locked.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;

use rollout_plugin::{Failure, FailureKind, Result, files};
use rusqlite::ffi::{self, SQLITE_OK, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};
use rusqlite::{Connection, OpenFlags};

use crate::work;

const NAME: &CStr = c"granted";
/// A scan doubles its reads up to this size, since a call to the host costs more than a page does.
const MAX_READ_BYTES: usize = 256 << 10;
const READ_COST: u64 = 200;
const BYTES_PER_STEP: u64 = 64;

thread_local! {
    static FAILURE: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

/// The size of a task's database, or what to do about its absence.
pub fn size(path: &str, plugin: &str) -> Result<u64> {
    files::size(path).map_err(|failure| match failure.kind {
        FailureKind::Denied => Failure::denied(format!(
            "`database` must be a path below the granted folder, but {failure}: \
             grant the folder of databases with the line `files = \"FOLDER\"` under `[plugins.{plugin}]`"
        )),
        FailureKind::Plugin => Failure::task(format!("`database` names no file: {failure}")),
        _ => failure,
    })
}

pub fn connect(path: &str) -> rusqlite::Result<Connection> {
    static REGISTER: Once = Once::new();
    // SAFETY: SQLite always has a default VFS, whose clock and randomness we keep. The copy is never freed.
    REGISTER.call_once(|| unsafe {
        let vfs = sqlite3_vfs {
            szOsFile: size_of::<Handle>() as c_int,
            mxPathname: 4096,
            zName: NAME.as_ptr(),
            xOpen: Some(open),
            xDelete: Some(delete),
            xAccess: Some(access),
            xFullPathname: Some(full_pathname),
            ..ffi::sqlite3_vfs_find(std::ptr::null()).read()
        };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0);
    });
    // The prefix keeps a name such as `file:a` or `:memory:` a file's name.
    let connection = Connection::open_with_flags_and_vfs(format!("./{path}"), OpenFlags::SQLITE_OPEN_READ_ONLY, NAME)?;
    // In this mode SQLite indexes a write-ahead log in its own memory, with no `-shm` file.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

/// Fails if the host has refused a read since the last call. That is the fault of no query.
pub fn check_reads() -> Result<()> {
    match FAILURE.take() {
        Some(failure) => Err(failure),
        None => Ok(()),
    }
}

struct File {
    path: String,
    size: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl File {
    /// Up to `length` bytes from `offset` on.
    fn bytes(&mut self, offset: u64, length: usize) -> Result<&[u8]> {
        let length = self.size.saturating_sub(offset).min(length as u64) as usize;
        if length == 0 {
            return Ok(&[]);
        }
        let buffer_end = self.buffer_start + self.buffer.len() as u64;
        if offset < self.buffer_start || offset + length as u64 > buffer_end {
            let scanning = (self.buffer_start..=buffer_end + length as u64).contains(&offset);
            let wanted = if scanning { (2 * self.buffer.len()).min(MAX_READ_BYTES).max(length) } else { length };
            self.buffer = files::read_at(&self.path, offset, wanted as u32)?;
            self.buffer_start = offset;
            work::spend(READ_COST + wanted as u64 / BYTES_PER_STEP);
        }
        let rest = &self.buffer[(offset - self.buffer_start) as usize..];
        Ok(&rest[..length.min(rest.len())])
    }
}

/// What `open` puts in the `szOsFile` bytes that SQLite then passes to each of `METHODS`.
#[repr(C)]
struct Handle {
    base: sqlite3_file,
    file: *mut File,
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 1,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(do_nothing),
    xFileSize: Some(file_size),
    xLock: Some(do_nothing),
    xUnlock: Some(do_nothing),
    xCheckReservedLock: Some(check_reserved_lock),
    xFileControl: Some(file_control),
    xSectorSize: Some(no_claim),
    xDeviceCharacteristics: Some(no_claim),
    // SAFETY: the other fields are optional functions, for which zero is `None`.
    ..unsafe { std::mem::zeroed() }
};

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    handle: *mut sqlite3_file,
    _flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: `handle` has room for a `Handle`. `name` is null or a C string, and `out_flags` null or writable.
    unsafe {
        (*handle).pMethods = std::ptr::null();
        if name.is_null() {
            return ffi::SQLITE_CANTOPEN;
        }
        let path = CStr::from_ptr(name).to_string_lossy().into_owned();
        // A database in WAL mode that was closed has no log, which is the same as an empty one.
        let size = files::size(&path).unwrap_or(0);
        let file = Box::into_raw(Box::new(File { path, size, buffer: Vec::new(), buffer_start: 0 }));
        handle.cast::<Handle>().write(Handle { base: sqlite3_file { pMethods: &METHODS }, file });
        if !out_flags.is_null() {
            out_flags.write(ffi::SQLITE_OPEN_READONLY);
        }
    }
    SQLITE_OK
}

unsafe extern "C" fn access(_: *mut sqlite3_vfs, name: *const c_char, _flags: c_int, out: *mut c_int) -> c_int {
    // SAFETY: SQLite passes a C string and one writable int.
    unsafe { out.write(files::size(&CStr::from_ptr(name).to_string_lossy()).is_ok_and(|size| size > 0).into()) };
    SQLITE_OK
}

unsafe extern "C" fn full_pathname(_: *mut sqlite3_vfs, name: *const c_char, room: c_int, out: *mut c_char) -> c_int {
    // SAFETY: SQLite passes a C string and a buffer of `room` bytes.
    unsafe {
        let length = CStr::from_ptr(name).count_bytes() + 1;
        if length > room as usize {
            return ffi::SQLITE_CANTOPEN;
        }
        out.copy_from(name, length);
    }
    SQLITE_OK
}

unsafe extern "C" fn close(handle: *mut sqlite3_file) -> c_int {
    // SAFETY: `open` made the box, and SQLite closes a file once.
    drop(unsafe { Box::from_raw((*handle.cast::<Handle>()).file) });
    SQLITE_OK
}

unsafe extern "C" fn read(handle: *mut sqlite3_file, out: *mut c_void, length: c_int, offset: i64) -> c_int {
    let out = out.cast::<u8>();
    let length = length as usize;
    // SAFETY: the file is open, and `out` has room for `length` bytes, which `bytes` never exceeds.
    unsafe {
        match (*(*handle.cast::<Handle>()).file).bytes(offset as u64, length) {
            Ok(bytes) => {
                out.copy_from(bytes.as_ptr(), bytes.len());
                out.add(bytes.len()).write_bytes(0, length - bytes.len());
                if bytes.len() == length { SQLITE_OK } else { ffi::SQLITE_IOERR_SHORT_READ }
            }
            Err(failure) => {
                FAILURE.set(Some(failure));
                ffi::SQLITE_IOERR_READ
            }
        }
    }
}

unsafe extern "C" fn file_size(handle: *mut sqlite3_file, out: *mut i64) -> c_int {
    // SAFETY: the file is open, and `out` is one writable i64.
    unsafe { out.write((*(*handle.cast::<Handle>()).file).size as i64) };
    SQLITE_OK
}

unsafe extern "C" fn check_reserved_lock(_: *mut sqlite3_file, out: *mut c_int) -> c_int {
    // SAFETY: SQLite passes one writable int.
    unsafe { out.write(0) };
    SQLITE_OK
}

extern "C" fn delete(_: *mut sqlite3_vfs, _: *const c_char, _: c_int) -> c_int {
    ffi::SQLITE_READONLY
}

extern "C" fn write(_: *mut sqlite3_file, _: *const c_void, _: c_int, _: i64) -> c_int {
    ffi::SQLITE_READONLY
}

extern "C" fn truncate(_: *mut sqlite3_file, _: i64) -> c_int {
    ffi::SQLITE_READONLY
}

extern "C" fn do_nothing(_: *mut sqlite3_file, _: c_int) -> c_int {
    SQLITE_OK
}

extern "C" fn file_control(_: *mut sqlite3_file, _: c_int, _: *mut c_void) -> c_int {
    ffi::SQLITE_NOTFOUND
}

extern "C" fn no_claim(_: *mut sqlite3_file) -> c_int {
    0
}
