//! A filter's effects, as a replica or the AOF's loader applies them.
//!
//! A replica that evicts may have lost the filter. Then bits and items have nothing to keep complete.

use super::create::free;
use crate::error::Result;
use crate::model::codec::Reader;
use crate::model::filter::{Batch, Filter, Hash};
use crate::model::stored::Stored;
use crate::server::{Packed, Str, WriteKey, census, prefetch};

pub fn snapshot(key: &mut WriteKey, name: Str, body: Reader) -> Result<()> {
    let mut filter = body.last(Filter::decode)?;
    filter.allocate()?;
    put(key, name, filter)
}

pub fn outline(key: &mut WriteKey, name: Str, body: Reader) -> Result<()> {
    let mut filter = body.last(Filter::decode)?;
    filter.adopt(key.get_mut()?)?;
    match key.get_mut::<Filter>()? {
        Some(old) => {
            let bytes = old.heap_bytes() as u64;
            free(std::mem::replace(old, filter), bytes);
        }
        None => put(key, name, filter)?,
    }
    Ok(())
}

fn put(key: &mut WriteKey, name: Str, filter: Filter) -> Result<()> {
    // It is unconfirmed, whatever its database.
    census::enrol(&filter, 0, name);
    Packed::new(filter, &[]).map(|filter| key.put(filter))
}

pub fn chunk(key: &mut WriteKey, body: Reader, bytes: &[u8]) -> Result<()> {
    let index = body.last(|body| body.u32("chunk", 0..=u32::MAX))? as usize;
    key.get_mut::<Filter>()?.map_or(Ok(()), |filter| filter.write_chunk(index, bytes))
}

pub fn items<T>(
    key: &mut WriteKey,
    mut body: Reader,
    insert: impl Fn(&mut Filter, Hash) -> T,
) -> Result<()> {
    let Some(filter) = key.get_mut::<Filter>()? else { return Ok(()) };
    while !body.is_empty() {
        let mut batch = Batch::new();
        while !body.is_empty() && !batch.is_full() {
            batch.push(Hash::decode(&mut body)?);
        }
        filter.warm_for_adds(&batch, prefetch);
        batch.iter().for_each(|&hash| _ = insert(filter, hash));
    }
    Ok(())
}
