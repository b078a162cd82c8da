//! A Bloom filter that grows by layers and holds its error rate over all of them.

use super::batch::{BATCH, Batch, Picks};
use super::bits::Line;
use super::hash::Hash;
use super::layer::Layer;
use super::shape::Shape;
use crate::error::{Error, Result};
use crate::model::codec::{Reader, Writer};

pub const MIN_ERROR_RATE: f64 = 1e-15;
pub const MAX_EXPANSION: u32 = 32_768;
/// A lookup reads every layer, so their number bounds how long a command can take.
const MAX_LAYERS: usize = 512;

/// What a user asks for.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub error_rate: f64,
    pub capacity: u64,
    /// 0 if it may not grow.
    pub expansion: u32,
}

/// Where new layers get their leave and their salt.
pub trait Supply {
    /// May a generation that has `held` bytes take `more`?
    fn permit(&mut self, held: u64, more: u64) -> Result<()>;
    fn random(&mut self) -> u64;
}

#[derive(Debug)]
pub struct Generation {
    error_rate: f64,
    expansion: u32,
    /// Never empty. Adds go to the last.
    pub(super) layers: Vec<Layer>,
}

impl Generation {
    pub fn new(plan: Plan, supply: &mut impl Supply) -> Result<Self> {
        let Plan { error_rate, capacity, expansion } = plan;
        let mut generation = Self { error_rate, expansion, layers: Vec::new() };
        generation.push_layer(capacity, supply)?;
        Ok(generation)
    }

    pub fn grow(&mut self, supply: &mut impl Supply) -> Result<()> {
        if self.expansion == 0 {
            return Err(Error::new("non scaling filter is full"));
        }
        if self.layers.len() == MAX_LAYERS {
            return Err(Error::new(format_args!(
                "the filter has reached the limit of {MAX_LAYERS} layers; rebuild it larger"
            )));
        }
        let capacity = self.last().shape.capacity.saturating_mul(self.expansion.into());
        self.push_layer(capacity, supply)
    }

    fn push_layer(&mut self, capacity: u64, supply: &mut impl Supply) -> Result<()> {
        let shape = Shape::new(capacity, self.error_rate * self.next_share());
        supply.permit(self.bytes(), shape.bytes())?;
        self.layers.reserve_exact(1);
        self.layers.push(Layer::new(shape, supply.random())?);
        Ok(())
    }

    /// The next layer's share of the error rate. Most filters never grow, so the first gets the
    /// most. The shares add up to at most 0.9, which leaves room for chance.
    fn next_share(&self) -> f64 {
        match self.layers.len() {
            0 if self.expansion == 0 => 0.85,
            0 => 0.69,
            n => 0.21 / (n * (n + 1)) as f64,
        }
    }

    #[inline]
    fn last(&self) -> &Layer {
        &self.layers[self.layers.len() - 1]
    }

    #[inline(always)]
    pub fn contains(&self, hash: Hash) -> bool {
        for layer in self.layers.iter().rev() {
            if layer.contains(hash) {
                return true;
            }
        }
        false
    }

    /// Those of `picks` that it does not contain.
    #[inline]
    pub fn strangers(&self, batch: &Batch, picks: Picks, warm: impl Fn(&Line)) -> Picks {
        let layers = self.layers.iter().rev();
        layers.fold(picks, |left, layer| left.without(layer.members(batch, left, &warm)))
    }

    /// Starts to load every line that `insert` may touch.
    #[inline]
    pub fn warm(&self, batch: &[Hash], warm: impl Fn(&Line)) {
        self.layers.iter().for_each(|layer| layer.warm(batch, &warm));
    }

    #[inline]
    pub fn lacks_room_for(&self, hash: Hash) -> bool {
        self.last().is_full() && !self.contains(hash)
    }

    /// Whether adding these items could take a new layer.
    #[inline]
    pub fn may_grow(&self, items: impl ExactSizeIterator<Item = Hash>) -> bool {
        let spare = self.last().shape.capacity.saturating_sub(self.last().items) as usize;
        self.expansion > 0
            && spare < items.len()
            // To look many items up twice would cost more than a needless yes does.
            && (items.len() > BATCH || items.filter(|&hash| !self.contains(hash)).nth(spare).is_some())
    }

    /// Whether any bit changed. Without room, none does.
    #[inline(always)]
    pub fn insert(&mut self, hash: Hash) -> bool {
        // Looking first leaves a known item's pages clean, and so shared with a snapshot's child.
        let new = !self.last().is_full() && !self.contains(hash);
        if let Some(last) = self.layers.last_mut().filter(|_| new) {
            last.insert(hash);
        }
        new
    }

    pub fn plan(&self) -> Plan {
        let capacity = self.layers[0].shape.capacity;
        Plan { error_rate: self.error_rate, capacity, expansion: self.expansion }
    }

    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.bytes()).sum()
    }

    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    pub fn items(&self) -> u64 {
        self.layers.iter().map(|layer| layer.items).sum()
    }

    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.capacity).sum()
    }

    pub fn estimated_error_rate(&self) -> f64 {
        let rates = self.layers.iter().map(|layer| layer.shape.error_rate(layer.items));
        rates.fold(0.0, |any, rate| any + rate - any * rate)
    }

    pub fn encode(&self, out: &mut Writer) {
        out.u64(self.error_rate.to_bits());
        out.u32(self.expansion);
        out.u32(self.layers.len() as u32);
        self.layers.iter().for_each(|layer| layer.encode(out));
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        let error_rate = input.f64("error rate", MIN_ERROR_RATE..=1f64.next_down())?;
        let expansion = input.u32("expansion", 0..=MAX_EXPANSION)?;
        let count = input.u32("layer count", 1..=MAX_LAYERS as u32)?;
        let layers = (0..count).map(|_| Layer::decode(input)).collect::<Result<_>>()?;
        Ok(Self { error_rate, expansion, layers })
    }
}
