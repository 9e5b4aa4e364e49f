//! Attention's masks and bias, which its kernels take as one expression, and the scans of those.

use std::hash::BuildHasher;

use bf16_kernels::attention::{Masking, Sizes, Terms};
use bf16_kernels::expression::{Binary, Bound, Graph};
use cubecl::server::Handle;
use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::kernels::{Named, operand};
use super::operands::Rounding;
use super::values::{CellId, Expr, Value};
use super::{Engine, Output};
use crate::op::{Op, Role, Stores};

/// A model seldom has more kinds of layers that differ in their masks.
const MOST_SCANS: usize = 4;
const FEWEST_TO_SPLIT: usize = 1024;

/// A cell never changes, so equal expressions have equal scans. That serves every layer and both
/// passes, also where each layer builds its mask anew.
pub(super) struct Scan {
    masking: Masking,
    graph: Graph<CellId>,
    roots: [Option<u8>; 2],
    words: Vec<u32>,
    blocks: Handle,
}

impl Engine {
    pub(super) fn attend(
        &mut self,
        name: &'static str,
        mut op: Op,
        all: Named,
        outputs: &[Output],
    ) {
        let (terms, mut stored): (Named, Named) =
            all.into_iter().partition(|(role, _)| matches!(role, Role::Mask | Role::Bias));
        stored.iter_mut().for_each(|(role, value)| self.store_as(*role, value));
        self.sweep();
        let shapes =
            [Role::Query, Role::Key, Role::Value].map(|role| &operand(&stored, role).shape[..]);
        let sizes = Sizes::of(shapes, &[]).expect("the caller checks shapes");
        let terms = if sizes.is_empty() { Named::new() } else { terms };
        let launched = self.with_masks(&mut op, sizes, &terms).and_then(|(buffers, words)| {
            self.choose_splits(&mut op, sizes, &stored, (&buffers, &words));
            self.run_with_buffers(name, op, Stores::F32, &stored, (Role::Mask, buffers), &words)
        });
        self.name_outputs(name, launched, outputs);
    }

    /// A short cache is not worth the launch that joins the parts. Its kernels are compiled at the
    /// first token all the same, so that no later one waits for them.
    fn choose_splits(
        &mut self,
        op: &mut Op,
        sizes: Sizes,
        stored: &Named,
        (buffers, words): (&[Handle], &[u32]),
    ) {
        let Op::Attention(attend) = op else { return };
        let [batch, heads, queries, keys] = sizes.scores();
        if !attend.splits_keys || !sizes.has_few_queries() || keys >= FEWEST_TO_SPLIT {
            return;
        }
        let widths = stored.iter().map(|(_, operand)| operand.shape.last());
        let kind = (batch, heads, queries, buffers.len(), attend.terms.is_some(), attend.softcap);
        if self.decoders.insert(FixedState::default().hash_one((kind, Vec::from_iter(widths)))) {
            let operands = self.with_buffers(stored, (Role::Mask, buffers.to_vec()));
            self.queue.compile(Op::Attention(attend.clone()), operands, words.len());
        }
        attend.splits_keys = false;
    }

    /// Forgets the scans of masks that are gone.
    pub(super) fn prune_scans(&mut self) {
        let cells = &self.values.cells;
        self.scans.retain(|scan| scan.graph.loads().all(|load| cells.contains_key(*load.buffer)));
    }

    /// Binds `op` to its masks and bias, and returns their buffers and words.
    fn with_masks(
        &mut self,
        op: &mut Op,
        sizes: Sizes,
        terms: &Named,
    ) -> Result<(Vec<Handle>, Vec<u32>), String> {
        if terms.is_empty() {
            return Ok(Default::default());
        }
        let (expr, roots @ [masked, bias]) = self.score_mod(terms, &sizes.scores());
        let Bound { graph, buffers, words } = self.bound(&expr);
        let (Op::Attention(attend) | Op::AttentionBackward { attend, .. }) = op else {
            unreachable!("it is attention")
        };
        let (masking, terms) = (attend.masking(sizes), Terms { graph, masked, bias });
        let is_alike = |scan: &Scan| {
            (scan.masking, scan.roots, &scan.words) == (masking, roots, &words)
                && scan.graph == *expr
        };
        let scan = match self.scans.iter().position(is_alike) {
            Some(place) => self.scans.remove(place),
            None => {
                let op = Op::ScanMasks { masking, terms: terms.clone() };
                let launched = self.run_bare(op, buffers.clone(), &words);
                self.counts().add_op("mask_scan", launched.is_ok());
                let (graph, blocks) = (Graph::clone(&expr), launched?.remove(0));
                Scan { masking, graph, roots, words: words.clone(), blocks }
            }
        };
        attend.terms = Some(terms);
        // The launcher takes the scan as the last of the masks.
        let buffers = buffers.into_iter().chain([scan.blocks.clone()]).collect();
        self.scans.truncate(MOST_SCANS - 1);
        self.scans.insert(0, scan);
        Ok((buffers, words))
    }

    /// One expression, and its nodes for whether any mask holds and for the bias.
    fn score_mod(&mut self, terms: &Named, scores: &[usize]) -> (Expr, [Option<u8>; 2]) {
        let values: SmallVec<[&Value; 3]> = terms.iter().map(|(_, value)| value).collect();
        // To store a mask for being read often would cost memory, and another scan.
        let cells = &mut self.values.cells;
        let uses: SmallVec<[_; 3]> = values.iter().map(|x| cells[x.cell].uses.0.max(1)).collect();
        let exprs = self.read_all(&values, Some(scores), Rounding::Always);
        values.iter().zip(uses).for_each(|(x, uses)| self.values.cells[x.cell].uses.0 = uses);

        let of = |role| terms.iter().zip(&exprs).filter(move |(term, _)| term.0 == role);
        let masks = of(Role::Mask).map(|(_, mask)| mask.clone());
        let masked = masks.reduce(|any, mask| any.binary(Binary::Or, &mask));
        Expr::joined([masked, of(Role::Bias).next().map(|(_, bias)| bias.clone())])
            .expect("a mask or a bias")
    }
}
