//! A product, checked and reduced to the fewest dimensions that describe it.

use std::hash::{Hash, Hasher};

use cubecl::prelude::*;
use cubecl::zspace::{Shape, Strides};
use serde::{Deserialize, Serialize};

use super::fp8::Tables;
use super::groups::Groups;
use super::{KTree, Nodes, Tally, Unfolded};
use crate::copy::copy_into;
use crate::error::require;
use crate::expression::{Epilogue, Fusion};
use crate::view::ALIGNMENT;
use crate::{Dtype, Error, View};

/// Kernels hold sizes and tile counts in 32 bits.
const MAX_EXTENT: usize = 1 << 30;

/// The dimension along which an operand's elements are closest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Major {
    /// The one that is summed.
    K,
    /// M for the left operand, N for the right.
    Mn,
}

/// An operand as `[batch.., M or N, K]`, with stride 0 where it is broadcast.
#[derive(Clone, Debug)]
pub(super) struct Operand(pub(super) View);

impl Operand {
    pub(super) fn batch_rank(&self) -> usize {
        self.0.rank() - 2
    }

    pub(super) fn batch_dims(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + '_ {
        (0..self.batch_rank()).map(|dim| (self.0.shape[dim], self.0.strides[dim]))
    }

    pub(super) fn major(&self) -> Major {
        let (mn, k) = (self.batch_rank(), self.batch_rank() + 1);
        let distance = |dim: usize| match (self.0.shape[dim], self.0.strides[dim]) {
            (_, 0) => usize::MAX,
            (1, _) => 1 << 1 | 1,
            (_, stride) => stride << 1,
        };
        if distance(mn) < distance(k) { Major::Mn } else { Major::K }
    }

    /// The operand as `[batch.., lines, elements of a line]`, with its major dimension last.
    pub(super) fn lines(&self) -> View {
        match self.major() {
            Major::K => self.0.clone(),
            Major::Mn => self.0.clone().transposed(),
        }
    }

    /// Whether the copy engines can read it in place.
    pub(super) fn is_aligned(&self) -> bool {
        let lines = self.lines();
        let last = lines.rank() - 1;
        let repeats_one_line = lines.shape[last - 1] > 1 && lines.strides[last - 1] == 0;
        lines.lines_align(last, ALIGNMENT) && !repeats_one_line
    }

    /// The operand itself if it is aligned, or else an aligned copy with the same major dimension.
    pub(super) fn aligned(&self, client: &Client) -> (View, Major) {
        let mut lines = self.lines();
        if self.is_aligned() {
            return (lines, self.major());
        }
        let shape = lines.shape.clone();
        let broadcast: Vec<_> = (0..self.batch_rank()).filter(|&d| lines.strides[d] == 0).collect();
        broadcast.iter().for_each(|&dim| lines.shape[dim] = 1);
        let mut packed = View::empty_with_pitch(client, &lines.shape, lines.dtype, ALIGNMENT);
        copy_into(client, &lines, &packed);
        broadcast.iter().for_each(|&dim| packed.strides[dim] = 0);
        packed.shape = shape;
        (packed, self.major())
    }
}

/// `lhs[.., M, K] x rhs[.., K, N]`, with an optional bias.
#[derive(Clone, Debug)]
pub struct Gemm {
    pub(super) lhs: Operand,
    pub(super) rhs: Operand,
    /// Two more matrices, whose product is added before the rounding.
    pub(super) second_term: Option<[Operand; 2]>,
    /// With one, `lhs` only gives the sizes.
    pub(super) unfolded: Option<Unfolded>,
    /// How many of the operands' batch dimensions, the innermost, are summed over like K.
    pub(super) summed_rank: usize,
    /// With them, the one batch dimension counts the groups.
    pub(super) groups: Option<Groups>,
    pub(super) bias: Option<View>,
    pub(super) epilogue: Option<Epilogue>,
    /// `[N]`, which gets the sums of the right operand's columns.
    pub(super) column_sums: Option<View>,
    /// The order that was asked for, and the same if a kernel must walk it. One leaf is a plain sum.
    pub(super) tree: Option<KTree>,
    pub(super) walked_tree: Option<KTree>,
    /// The splits of K, if the caller has fixed them. That fixes the bits as a tree would.
    pub(super) splits: Option<usize>,
    /// Of FP8 operands.
    pub(super) scales: Option<Tables>,
    pub(super) tally: Option<Tally>,
    pub(super) out_shape: Shape,
    /// Of a result that is not row-major.
    pub(super) out_strides: Option<Strides>,
    pub(super) out_dtype: Dtype,
}

/// A dimension's size, and its strides in the left and right operands.
#[derive(Clone, Copy)]
struct Dim(usize, [usize; 2]);

impl Dim {
    /// Extends this dimension over `outer`, if one stride can step through both.
    fn absorb(&mut self, Dim(size, strides): Dim, sides: [bool; 2]) -> bool {
        let continues = |side: usize| match sides[side] {
            true => self.0 == 1 || strides[side] == self.0 * self.1[side],
            false => strides[side] == 0,
        };
        let fits = continues(0) && continues(1) && self.0 * size <= MAX_EXTENT;
        if fits {
            *self = Dim(self.0 * size, if self.0 == 1 { strides } else { self.1 });
        }
        fits
    }
}

impl Gemm {
    /// Batch dimensions of size 1 are broadcast. The result has the operands' type.
    pub fn new(lhs: View, rhs: View) -> Result<Self, Error> {
        let batch = broadcast_batch(&lhs, &rhs)?;
        Self::summed_to(lhs, rhs, &batch)
    }

    /// The shape of the product of operands of these shapes. The right one may have a lower rank.
    pub fn result_shape(lhs: &[usize], rhs: &[usize]) -> Result<Vec<usize>, Error> {
        let rank = lhs.len();
        let padded = [&vec![1; rank.saturating_sub(rhs.len())], rhs].concat();
        let pairs = lhs.iter().zip(&padded).take(rank.saturating_sub(2));
        require!(
            rhs.len() >= 2
                && rank == padded.len()
                && lhs[rank - 1] == padded[rank - 2]
                && pairs.clone().all(|(&a, &b)| a == b || a == 1 || b == 1),
            "cannot multiply {lhs:?} by {rhs:?}: expected [.., M, K] and [.., K, N], with batch \
             dimensions that are equal or 1"
        );
        let mut shape: Vec<_> = pairs.map(|(&a, &b)| if a == 1 { b } else { a }).collect();
        let extents = [shape.iter().product(), lhs[rank - 2], lhs[rank - 1], padded[rank - 1]];
        require!(
            extents.iter().all(|&extent| extent <= MAX_EXTENT),
            "M, K, N and the batch are limited to 2^30, not {lhs:?} x {rhs:?}: split the product"
        );
        shape.extend([lhs[rank - 2], padded[rank - 1]]);
        Ok(shape)
    }

    /// A product whose result has the batch dimensions `batch`. Those of size 1 are summed over
    /// before the one rounding, as the gradient of a broadcast operand needs.
    pub fn summed_to(lhs: View, rhs: View, batch: &[usize]) -> Result<Self, Error> {
        require!(
            lhs.dtype == rhs.dtype && lhs.dtype != Dtype::F32,
            "the operands must both be bf16 or both f16, not {} and {}: cast one of them",
            lhs.dtype,
            rhs.dtype
        );
        Self::of_one_type(lhs, rhs, batch)
    }

    /// The same for f32 operands. Its only tree is that of one leaf, which keeps K whole.
    #[doc(hidden)]
    pub fn in_f32(lhs: View, rhs: View, batch: &[usize]) -> Result<Self, Error> {
        require!([lhs.dtype, rhs.dtype] == [Dtype::F32; 2], "the operands must both be f32");
        Self::of_one_type(lhs, rhs, batch)
    }

    pub(crate) fn of_one_type(lhs: View, rhs: View, batch: &[usize]) -> Result<Self, Error> {
        let sizes = broadcast_batch(&lhs, &rhs)?;
        let rhs = rhs.with_rank(lhs.rank());
        let reduces = |(&to, &from): (&usize, &usize)| to == from || to == 1;
        require!(
            batch.len() == sizes.len() && batch.iter().zip(&sizes).all(reduces),
            "the batch dimensions {sizes:?} cannot be summed to {batch:?}"
        );
        let rank = sizes.len();
        let (m, k, n) = (lhs.shape[rank], lhs.shape[rank + 1], rhs.shape[rank + 1]);

        let mut rows = Dim(m, [lhs.strides[rank], 0]);
        let mut depth = Dim(k, [lhs.strides[rank + 1], rhs.strides[rank]]);
        let (mut kept, mut summed): (Vec<Dim>, Vec<Dim>) = Default::default();
        for dim in (0..rank).rev().filter(|&dim| sizes[dim] != 1) {
            let stride = |view: &View| if view.shape[dim] == 1 { 0 } else { view.strides[dim] };
            let outer = Dim(sizes[dim], [stride(&lhs), stride(&rhs)]);
            let (list, matrix_dim, sides) = match batch[dim] {
                1 => (&mut summed, &mut depth, [true, true]),
                _ => (&mut kept, &mut rows, [true, false]),
            };
            let merged = match list.last_mut() {
                Some(inner) => inner.absorb(outer, [true, true]),
                None => matrix_dim.absorb(outer, sides),
            };
            if !merged {
                list.push(outer);
            }
        }

        let operand = |view: &View, side: usize, extent: Dim| {
            let dims = kept.iter().rev().chain(summed.iter().rev()).chain([&extent, &depth]);
            let (shape, strides): (Vec<_>, Vec<_>) = dims.map(|dim| (dim.0, dim.1[side])).unzip();
            Operand(View { shape: shape.into(), strides: strides.into(), ..view.clone() })
        };
        let columns = Dim(n, [0, rhs.strides[rank + 1]]);
        Ok(Self {
            summed_rank: summed.len(),
            out_shape: [batch, &[m, n]].concat().into(),
            ..Self::of_operands(operand(&lhs, 0, rows), operand(&rhs, 1, columns))
        })
    }

    /// With no options, and no shape for the result yet.
    pub(super) fn of_operands(lhs: Operand, rhs: Operand) -> Self {
        Self {
            out_dtype: lhs.0.dtype,
            lhs,
            rhs,
            second_term: None,
            unfolded: None,
            summed_rank: 0,
            groups: None,
            bias: None,
            epilogue: None,
            column_sums: None,
            tree: None,
            walked_tree: None,
            splits: None,
            scales: None,
            tally: None,
            out_shape: [0; 0].into(),
            out_strides: None,
        }
    }

    /// Gives the result the type and the layout of `out`, whose first dimension is the batch, and
    /// whose last is contiguous. The others count the rows. `bias` is `[N]` or `[batches, N]`.
    pub(crate) fn laid_out_as(self, out: &View, bias: Option<View>) -> Self {
        let rows = out.clone().viewed_as(&[self.batches(), self.m(), self.n()]);
        let View { shape, mut strides, dtype, .. } = rows.unwrap_or_else(|| out.clone());
        strides[shape.len() - 1] = 1;
        Self { bias, out_shape: shape, out_strides: Some(strides), out_dtype: dtype, ..self }
    }

    /// Cuts K into `splits` runs, each of which is summed in order.
    #[doc(hidden)]
    pub fn with_splits(self, splits: usize) -> Self {
        Self { splits: Some(splits), ..self }
    }

    /// Adds `bias`, of shape `[N]` and the operands' type, to every row before the rounding.
    pub fn with_bias(mut self, bias: View) -> Result<Self, Error> {
        require!(
            bias.shape() == [self.n()] && bias.dtype == self.dtype(),
            "the bias must be {} of shape [{}], not {} of shape {:?}",
            self.dtype(),
            self.n(),
            bias.dtype,
            bias.shape()
        );
        self.bias = Some(bias);
        Ok(self)
    }

    /// Also fills the outputs of `epilogue`. If that does not keep the product, the view that a
    /// launch returns holds nothing.
    #[doc(hidden)]
    pub fn with_epilogue(self, epilogue: Epilogue) -> Self {
        Self { epilogue: Some(epilogue), ..self }
    }

    /// Also fills the dense `sums`, of shape `[N]`, with those of the right operand's columns. For
    /// the gradient of a layer's weights, they are that of its bias. The result must be one matrix.
    #[doc(hidden)]
    pub fn with_column_sums(self, sums: View) -> Self {
        assert!(self.batches() == 1 && sums.shape() == [self.n()], "one sum for each column");
        Self { column_sums: Some(sums), ..self }
    }

    /// What its epilogue computes, if it has one.
    #[doc(hidden)]
    pub fn fusion(&self) -> Option<&Fusion> {
        self.epilogue.as_ref().map(|epilogue| &epilogue.fusion)
    }

    /// Hashes what it does besides multiplying, as far as that takes another kernel.
    #[doc(hidden)]
    pub fn hash_extras(&self, state: &mut impl Hasher) {
        let sums = self.column_sums.as_ref().map(View::dtype);
        (self.out_dtype, self.has_bias(), sums, self.second_term.is_some()).hash(state);
        self.fusion().into_iter().for_each(|fusion| fusion.hash_form(state));
    }

    /// Returns the f32 sums unrounded.
    pub fn with_f32_output(self) -> Self {
        Self { out_dtype: Dtype::F32, ..self }
    }

    /// Sums in the order of `tree`, so that the result's bits depend on nothing else.
    pub fn with_tree(self, tree: KTree) -> Self {
        let is_one_leaf =
            tree.levels(self.k()) == 0 && tree.nodes == Nodes::F32 && self.summed_rank == 0;
        match is_one_leaf {
            true => Self { tree: Some(tree), walked_tree: None, splits: Some(1), ..self },
            false => Self { tree: Some(tree), walked_tree: Some(tree), splits: None, ..self },
        }
    }

    /// Adds to `tally` the elements that a kernel rounds to fit them on f16 matrix units.
    pub fn with_tally(self, tally: Tally) -> Self {
        Self { tally: Some(tally), ..self }
    }

    /// Rows of each matrix of the result, with the batch dimensions that continue them.
    pub fn m(&self) -> usize {
        self.lhs.0.shape[self.lhs.batch_rank()]
    }

    /// Terms of each sum, summed batch dimensions included.
    pub fn k(&self) -> usize {
        let second = self.second_term.as_ref().map_or(0, |[lhs, _]| lhs.0.width());
        self.depth() * self.folds() + second
    }

    /// Columns of the result.
    pub fn n(&self) -> usize {
        self.rhs.0.shape[self.rhs.batch_rank()]
    }

    /// Matrices in the result.
    pub fn batches(&self) -> usize {
        self.lhs.0.shape[..self.lhs.batch_rank() - self.summed_rank].iter().product()
    }

    /// Batch dimensions that did not merge into another.
    pub fn batch_rank(&self) -> usize {
        self.lhs.batch_rank()
    }

    /// The operands' type.
    pub fn dtype(&self) -> Dtype {
        self.lhs.0.dtype
    }

    /// The result's type.
    pub fn output_dtype(&self) -> Dtype {
        self.out_dtype
    }

    /// The layouts of the left and right operands.
    pub fn majors(&self) -> [Major; 2] {
        let lhs = self.unfolded.as_ref().map_or_else(|| self.lhs.major(), |lhs| lhs.major);
        [lhs, self.rhs.major()]
    }

    /// Whether each operand's lines are contiguous and start at multiples of 16 bytes.
    pub fn aligned(&self) -> [bool; 2] {
        [self.unfolded.is_some() || self.lhs.is_aligned(), self.rhs.is_aligned()]
    }

    /// Whether it has a bias.
    pub fn has_bias(&self) -> bool {
        self.bias.is_some()
    }

    /// The order of its sums, if one was asked for.
    pub fn tree(&self) -> Option<KTree> {
        self.tree
    }

    /// Whether the kernels of one family must all give the same bits.
    #[doc(hidden)]
    pub fn is_repeatable(&self) -> bool {
        self.walked_tree.is_some() || self.splits.is_some()
    }

    /// The axes of the windows, if the left operand is those of a convolution.
    #[doc(hidden)]
    pub fn window_axes(&self) -> Option<usize> {
        self.unfolded.as_ref().map(|lhs| lhs.windows.slides.len())
    }

    /// Whether the rows of the result are not evenly spaced.
    #[doc(hidden)]
    pub fn scatters(&self) -> bool {
        self.out_strides.is_some() && self.out_shape.len() > 3
    }

    /// K of a single matrix.
    pub(super) fn depth(&self) -> usize {
        self.lhs.0.shape[self.lhs.batch_rank() + 1]
    }

    /// Matrices summed into each one of the result.
    pub(super) fn folds(&self) -> usize {
        let rank = self.lhs.batch_rank();
        self.lhs.0.shape[rank - self.summed_rank..rank].iter().product()
    }

    /// Some rows of a product that has no batch.
    pub(super) fn rows(&self, start: usize, len: usize) -> Self {
        let lhs = Operand(self.lhs.0.clone().narrow(0, start, len));
        let out_shape = [len, self.n()].into();
        let mut part = Self { lhs, out_shape, out_strides: None, ..self.clone() };
        part.epilogue.iter_mut().for_each(|epilogue| epilogue.first_row += start);
        part.second_term
            .iter_mut()
            .for_each(|[lhs, _]| lhs.0 = lhs.0.clone().narrow(0, start, len));
        part.column_sums.take_if(|_| start > 0);
        part
    }

    /// The same product on stored operands, with the summed batch dimensions copied into K.
    pub(super) fn with_dense_depth(&self, client: &Client) -> Self {
        let kept = self.lhs.batch_rank() - self.summed_rank;
        let dense = |operand: &Operand, unfolded: Option<&Unfolded>| {
            let source = operand.0.clone().transposed();
            let mut packed = View::empty_with_pitch(client, &source.shape, source.dtype, ALIGNMENT);
            match unfolded {
                Some(unfolded) => unfolded.write_transposed(client, &packed),
                None => copy_into(client, &source, &packed),
            }
            for _ in 0..self.summed_rank {
                packed.shape[kept] *= packed.shape.remove(kept + 1);
                packed.strides.remove(kept);
            }
            Operand(packed.transposed())
        };
        let (lhs, rhs) = (dense(&self.lhs, self.unfolded.as_ref()), dense(&self.rhs, None));
        Self { lhs, rhs, unfolded: None, summed_rank: 0, ..self.clone() }
    }
}

fn broadcast_batch(lhs: &View, rhs: &View) -> Result<Vec<usize>, Error> {
    let mut shape = Gemm::result_shape(lhs.shape(), rhs.shape())?;
    shape.truncate(lhs.rank() - 2);
    Ok(shape)
}
