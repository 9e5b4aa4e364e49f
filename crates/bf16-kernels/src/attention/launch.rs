//! The launch of one pass: its tensors, and what every engine's launcher needs to know of them.

use cubecl::prelude::*;

use super::block_mask::Layout;
use super::blueprint::{Blueprint, Pass};
use super::stored_scores::Chunk;
use super::{Attention, BlockMask, Engine, ScoreMod, Sizes};
use crate::{View, grid};

/// A problem's masks and bias, once they are scanned.
pub(super) struct Masks {
    pub(super) score_mod: ScoreMod,
    pub(super) blocks: BlockMask,
    pub(super) layout: Layout,
}

impl Masks {
    /// Whether the passes compute them, as bits cannot say all.
    pub(super) fn are_evaluated(&self) -> bool {
        self.score_mod.terms.bias.is_some() || !self.layout.has_bits
    }
}

#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    pub(super) client: &'a Client,
    pub(super) problem: &'a Attention,
    pub(super) sizes: Sizes,
    pub(super) masks: Option<&'a Masks>,
    /// Into how many parts the keys are cut, if the queries are few.
    pub(super) parts: Option<usize>,
    /// `[batch, heads, length, dimension]`: each side's resident one, then each side's streamed one.
    pub(super) operands: [&'a View; 4],
    /// What a backward pass reads.
    pub(super) statistics: &'a View,
    pub(super) results: &'a [&'a View],
    /// What the forward pass writes.
    pub(super) forward_statistics: Option<&'a View>,
    pub(super) of_scores: Option<&'a View>,
    /// Without one it takes every head.
    pub(super) chunk: Option<&'a Chunk<'a>>,
}

/// What an engine's launcher is given.
pub(super) struct Job<'a> {
    pub(super) client: &'a Client,
    pub(super) blueprint: Blueprint,
    pub(super) source: &'a Launch<'a>,
}

impl Launch<'_> {
    pub(super) fn forward(&self, engine: Engine) {
        self.run(engine, Pass::Forward);
    }

    /// Runs the pass whose results are the gradients of the keys and of the values.
    pub(super) fn keys_and_values(&self, engine: Engine) {
        let widths = self.sizes.dimensions.map(|dimension| engine.width(dimension as u32));
        if widths[0] + widths[1] <= 256 {
            return self.run(engine, Pass::KeysAndValues);
        }
        Launch { results: &self.results[..1], ..*self }.run(engine, Pass::Keys);
        Launch { results: &self.results[1..], ..*self }.run(engine, Pass::Values);
    }

    pub(super) fn run(&self, engine: Engine, pass: Pass) {
        let extras = usize::from(self.problem.softcap.is_some())
            + usize::from(self.of_scores.is_some())
            + usize::from(self.masks.is_some_and(Masks::are_evaluated));
        let dtype = self.operands[0].dtype;
        let mut blueprint = engine.blueprint(pass, dtype, self.sizes.dimensions, extras);
        blueprint.is_split = self.parts.is_some();
        if blueprint.is_split && engine == Engine::Mma {
            blueprint.rows = 64;
        }
        engine.launch(Job { client: self.client, blueprint, source: self });
    }
}

impl Job<'_> {
    pub(super) fn address_type(&self) -> AddressType {
        let Launch { operands, statistics, results, masks, .. } = self.source;
        let extras = self.source.forward_statistics.into_iter().chain(self.source.of_scores);
        let views = operands.iter().chain([statistics]).chain(*results).copied().chain(extras);
        let is_long = masks.is_some_and(|masks| {
            masks.layout.address_type() == AddressType::U64
                || (masks.are_evaluated() && masks.score_mod.address_type() == AddressType::U64)
        });
        if is_long { AddressType::U64 } else { grid::address_type(views) }
    }

    /// Of the operands and of the results.
    pub(super) fn types(&self) -> [ElemType; 2] {
        [self.source.operands[0], self.source.results[0]].map(|x| x.dtype.storage(self.client))
    }
}
