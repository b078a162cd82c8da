//! A filter as bytes: a small outline of its generations and layers, then their bits in chunks.
//!
//! Replicas get the outline whenever it changes, and keep the bits of the layers they have.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use super::adds::Adds;
use super::bits::Bits;
use super::layer::Layer;
use super::standing::Standing;
use super::{Filter, Generation, Progress, Rebuild};
use crate::error::Result;
use crate::model::codec::{Reader, Writer, corrupt};
use crate::model::effect::Kind;
use crate::model::stored::{Stored, Type};

impl Filter {
    fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.live.layers.iter().chain(self.next().into_iter().flat_map(|next| &next.layers))
    }

    fn layers_mut(&mut self) -> impl Iterator<Item = &mut Layer> {
        let next = self.rebuild.iter_mut().flat_map(|rebuild| &mut rebuild.next);
        self.live.layers.iter_mut().chain(next.flat_map(|next| &mut next.layers))
    }

    /// Gives a decoded outline empty bits, for `write_chunk` to fill.
    pub fn allocate(&mut self) -> Result<()> {
        self.layers_mut().try_for_each(Layer::allocate)
    }

    pub fn write_chunk(&mut self, mut index: usize, chunk: &[u8]) -> Result<()> {
        for layer in self.layers_mut() {
            match index.checked_sub(layer.bits.chunk_count()) {
                None => return layer.bits.write_chunk(index, chunk),
                Some(later) => index = later,
            }
        }
        Err(corrupt("a chunk of bits is past the end"))
    }

    /// Gives a decoded outline the bits of the filter that it replaces. On an error, that one is whole.
    pub fn adopt(&mut self, mut old: Option<&mut Self>) -> Result<()> {
        let (mut lost_items, mut sources) = (false, Vec::new());
        for layer in self.layers_mut() {
            let source =
                old.as_deref().and_then(|old| old.layers().position(|it| layer.is_same_as(it)));
            if source.is_none() || sources.contains(&source) {
                layer.allocate()?;
                if layer.items > 0 {
                    // The next outline will call it complete again, so it must rule nothing out.
                    layer.bits.set_all();
                    lost_items = true;
                }
            }
            sources.push(source);
        }
        for (layer, source) in self.layers_mut().zip(sources) {
            let source =
                old.as_deref_mut().zip(source).and_then(|(old, n)| old.layers_mut().nth(n));
            if let Some(source) = source.filter(|_| layer.bits.chunk_count() == 0) {
                layer.bits = std::mem::take(&mut source.bits);
            }
        }
        // A replica that evicted the key must not pass its empty copy off as complete.
        if lost_items {
            self.standing.set_progress(Progress::Partial);
        }
        // The census knows the filter by its standing.
        if let Some(old) = old {
            old.standing.set_progress(self.standing.progress());
            old.standing.doubt();
            self.standing = Arc::clone(&old.standing);
        }
        Ok(())
    }
}

impl Rebuild {
    fn encode(&self, out: &mut Writer) {
        out.u64(self.token.get());
        out.i64(self.lease_until);
        out.u8(self.failed.into());
        out.optional(self.next.as_ref(), Generation::encode);
        out.u8(self.covers_adds.into());
        out.u8(self.fed.into());
    }

    fn decode(input: &mut Reader) -> Result<Self> {
        Ok(Self {
            token: input.token()?,
            lease_until: input.instant("rebuild lease")?,
            failed: input.flag("rebuild failure")?,
            next: input.optional("generation", Generation::decode)?,
            covers_adds: input.version >= 2 && input.flag("rebuild coverage")?,
            fed: input.version >= 2 && input.flag("rebuild feed")?,
            began_in: Cell::new(0),
        })
    }
}

impl Stored for Filter {
    const TYPE: Type = Type::Filter;
    const SNAPSHOT: Kind = Kind::FilterSnapshot;

    fn encode(&self, out: &mut Writer) {
        out.u64(self.seed);
        out.u8(self.standing.progress() as u8);
        self.live.encode(out);
        out.optional(self.rebuild.as_ref(), Rebuild::encode);
        self.adds.encode(out);
    }

    fn decode(input: &mut Reader) -> Result<Self> {
        Ok(Self {
            seed: input.u64("seed", 0..=u64::MAX)?,
            standing: Arc::new(Standing::new(input.choice("state", &Progress::ALL)?)),
            live: Generation::decode(input)?,
            rebuild: input.optional("rebuild", Rebuild::decode)?,
            adds: if input.version >= 2 { Adds::decode(input)? } else { Adds::unknown() },
        })
    }

    /// A copy is a snapshot, and as unconfirmed as a restored one.
    fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::from_bytes(&self.to_bytes())?;
        let mut chunks = self.chunks();
        copy.read_chunks(|| Ok(chunks.next().unwrap_or_default()))?;
        Ok(copy)
    }

    fn heap_bytes(&self) -> usize {
        let layers = self.layers().map(|layer| size_of::<Layer>() + layer.bits.heap_bytes());
        layers.sum::<usize>() + self.adds.heap_bytes()
    }

    fn chunks(&self) -> impl Iterator<Item = Cow<'_, [u8]>> {
        self.layers().flat_map(|layer| layer.bits.chunks())
    }

    fn read_chunks<B: AsRef<[u8]>>(&mut self, mut next: impl FnMut() -> Result<B>) -> Result<()> {
        self.layers_mut().try_for_each(|layer| {
            Bits::read(layer.shape.lines, &mut next).map(|bits| layer.bits = bits)
        })
    }

    /// Adds made under its next name did not reach it.
    fn unlinked(&self) {
        self.standing.doubt();
        self.rebuild.iter().for_each(|rebuild| rebuild.began_in.set(0));
    }
}
