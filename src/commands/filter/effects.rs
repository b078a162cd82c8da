//! What a change to a filter sends to replicas and the AOF.

use crate::model::effect::{Effect, Kind};
use crate::model::filter::{Filter, Hash};
use crate::model::stored::Stored;
use crate::server::WriteKey;

/// One command's effects, in order.
pub struct Effects {
    /// `Add` or `Feed`.
    kind_of_items: Kind,
    /// These have changed the filter since the last effect.
    items: Vec<Hash>,
    effects: Vec<Effect>,
}

impl Effects {
    pub fn new(kind_of_items: Kind, items: usize) -> Self {
        Self { kind_of_items, items: Vec::with_capacity(items), effects: Vec::new() }
    }

    #[inline]
    pub fn item(&mut self, hash: Hash) {
        self.items.push(hash);
    }

    pub fn outline(&mut self, kind: Kind, filter: &Filter) {
        self.flush();
        self.effects.push(outline(kind, filter));
    }

    /// Whether one item changed the filter, and nothing was decided on the way.
    pub fn is_one_item(&self) -> bool {
        self.effects.is_empty() && self.items.len() == 1
    }

    pub fn commit(mut self, key: WriteKey) {
        self.flush();
        if !self.effects.is_empty() {
            key.commit(&self.effects, None);
        }
    }

    fn flush(&mut self) {
        if !self.items.is_empty() {
            let items = self.items.drain(..);
            let effect =
                Effect::new(self.kind_of_items, None, |out| items.for_each(|it| it.encode(out)));
            self.effects.push(effect);
        }
    }
}

/// The effect of any change but an item's.
pub fn outline(kind: Kind, filter: &Filter) -> Effect {
    Effect::new(kind, None, |out| filter.encode(out))
}
