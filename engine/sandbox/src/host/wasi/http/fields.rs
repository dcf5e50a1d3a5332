//! Headers.

use http::{HeaderMap, HeaderName, HeaderValue};
use wasmtime::{
    Result,
    component::{ComponentType, Lower, Resource},
};

use super::linking::{Interface, function, resource};
use crate::{
    bindings::invalid,
    host::http::{buffer::Reservation, header_bytes},
    limits::MAX_HTTP_HEAD_BYTES,
};

type Entries = Vec<(String, Vec<u8>)>;
type Handle = Resource<Fields>;

#[derive(Clone, Copy, ComponentType, Lower)]
#[component(variant)]
enum HeaderError {
    #[component(name = "invalid-syntax")]
    InvalidSyntax,
    /// A header that the guest may not set is left out when the request is sent, as `fetch` does.
    #[component(name = "forbidden")]
    #[expect(dead_code)]
    Forbidden,
    #[component(name = "immutable")]
    Immutable,
}

pub(super) struct Fields {
    pub entries: Entries,
    is_immutable: bool,
    /// For all that was ever added.
    pub reservation: Reservation,
}

impl Fields {
    fn new(entries: Entries, memory: &Reservation) -> Result<Self> {
        Ok(Self { reservation: memory.another(header_bytes(&entries))?, entries, is_immutable: false })
    }

    pub fn of_response(headers: &HeaderMap, memory: &Reservation) -> Result<Self> {
        Self::new(headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect(), memory)
    }

    pub fn immutable_copy(&self) -> Result<Self> {
        Ok(Self { is_immutable: true, ..Self::new(self.entries.clone(), &self.reservation)? })
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &Vec<u8>> {
        self.entries.iter().filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Takes out the values of `removed`, and appends `added`.
    fn edit(&mut self, removed: Option<&str>, added: Entries) -> Result<Result<(), HeaderError>> {
        if self.is_immutable {
            return Ok(Err(HeaderError::Immutable));
        }
        let is_name = |name: &str| name.parse::<HeaderName>().is_ok();
        let is_sound = |(name, value): &(String, Vec<u8>)| is_name(name) && HeaderValue::from_bytes(value).is_ok();
        if !(removed.is_none_or(is_name) && added.iter().all(is_sound)) {
            return Ok(Err(HeaderError::InvalidSyntax));
        }
        self.entries.retain(|(name, _)| removed.is_none_or(|removed| !name.eq_ignore_ascii_case(removed)));
        self.reservation.grow(header_bytes(&added))?;
        self.entries.extend(added);
        check_size(header_bytes(&self.entries))?;
        Ok(Ok(()))
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_HTTP_HEAD_BYTES {
        return Err(invalid(format!("wrote HTTP headers over the limit of {} KiB", MAX_HTTP_HEAD_BYTES >> 10)).into());
    }
    Ok(())
}

pub(super) fn define(types: &mut Interface) -> Result<()> {
    resource::<Fields>(types, "fields")?;
    types.func_wrap("[constructor]fields", |mut store, ()| {
        let host = store.data_mut();
        Ok((host.wasi.handles.push(Fields::new(Vec::new(), &host.http.memory)?)?,))
    })?;
    types.func_wrap("[static]fields.from-list", |mut store, (entries,): (Entries,)| {
        let host = store.data_mut();
        let mut fields = Fields::new(Vec::new(), &host.http.memory)?;
        Ok(match fields.edit(None, entries)? {
            Ok(()) => (Ok(host.wasi.handles.push(fields)?),),
            Err(error) => (Err(error),),
        })
    })?;
    function(types, "[method]fields.get", |table, (this, name): (Handle, String)| {
        Ok(table.get(&this)?.values(&name).cloned().collect::<Vec<_>>())
    })?;
    function(types, "[method]fields.has", |table, (this, name): (Handle, String)| {
        Ok(table.get(&this)?.values(&name).next().is_some())
    })?;
    function(types, "[method]fields.set", |table, (this, name, values): (Handle, String, Vec<Vec<u8>>)| {
        // Before the name is copied for each value.
        check_size(name.len().saturating_mul(values.len()))?;
        let added = values.into_iter().map(|value| (name.clone(), value)).collect();
        table.get_mut(&this)?.edit(Some(&name), added)
    })?;
    function(types, "[method]fields.delete", |table, (this, name): (Handle, String)| {
        table.get_mut(&this)?.edit(Some(&name), Vec::new())
    })?;
    function(types, "[method]fields.append", |table, (this, name, value): (Handle, String, Vec<u8>)| {
        table.get_mut(&this)?.edit(None, vec![(name, value)])
    })?;
    function(types, "[method]fields.entries", |table, (this,): (Handle,)| Ok(table.get(&this)?.entries.clone()))?;
    function(types, "[method]fields.clone", |table, (this,): (Handle,)| {
        let copy = table.get(&this)?.immutable_copy()?;
        Ok(table.push(Fields { is_immutable: false, ..copy })?)
    })
}
