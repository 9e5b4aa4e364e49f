//! How every kernel turns its sums into the result: it adds the bias, rounds, stores, and hands the
//! rounded values to the epilogue.

use cubecl::prelude::*;

use super::schedule::{Schedule, Work};
use crate::dtype::{narrow, widen, widen_one};
use crate::expression::{Epilogue, Fused, fused_argument};
use crate::read_only::ReadOnly;
use crate::walk::{Walk, line_walk};
use crate::{View, grid};

/// Where a launch's sums go.
#[derive(Clone)]
pub(super) struct Destination<'a> {
    /// `[matrices, M, N]`. If the product scatters, several dimensions count M.
    pub(super) view: View,
    /// `[N]` or `[matrices, N]`.
    pub(super) bias: Option<&'a View>,
    pub(super) epilogue: Option<&'a Epilogue>,
}

/// A vector that is added to every row of a result, or one for each of its matrices.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Bias<S: Numeric> {
    values: ComptimeOption<Box<[S]>>,
    stride: usize,
    batch_stride: ComptimeOption<usize>,
    last_col: usize,
}

#[cube]
impl<S: Numeric> Bias<S> {
    pub(super) fn is_present(&self) -> comptime_type!(bool) {
        self.values.is_some()
    }

    /// `sum` plus the bias of column `col` in matrix `batch`. The column may be one of the padding.
    pub(super) fn add_to(&self, sum: f32, batch: usize, col: usize) -> f32 {
        let mut place = min(col, self.last_col) * self.stride;
        #[comptime]
        if let ComptimeOption::Some(batch_stride) = &self.batch_stride {
            place += batch * *batch_stride;
        }
        #[comptime]
        match &self.values {
            ComptimeOption::Some(values) => sum + widen_one::<S>(values[place]),
            ComptimeOption::None => sum,
        }
    }
}

/// The result, written in vectors. A row's last vector may run into its padding.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Output<S: Numeric, O: Numeric, N: Size> {
    pub(super) values: Box<[Vector<O, N>]>,
    lines: Walk,
    pub(super) bias: ReadOnly<Bias<S>>,
    pub(super) fused: Fused,
    /// Whether the product is stored beside an epilogue's outputs. It is no constant, so that the
    /// tuner checks the kernel that will run.
    keeps_product: u32,
}

#[cube]
impl<S: Numeric, O: Numeric, N: Size> Output<S, O, N> {
    /// Stores the sums that start at (`row`, `col`) of the tile, if that lies inside the result.
    pub(super) fn store_in_tile(
        &mut self,
        sums: Vector<f32, N>,
        row: u32,
        col: u32,
        work: &Work,
        schedule: &Schedule,
    ) {
        let (row, col) = (work.row + row, work.col + col);
        if row < work.end && col < schedule.n {
            let line = schedule.line(work.matrix, row);
            self.store(sums, work.batch as usize, line, col as usize);
        }
    }

    /// `line` counts the rows of all the matrices, and lies in matrix `batch`.
    pub(super) fn store(&mut self, sums: Vector<f32, N>, batch: usize, line: usize, col: usize) {
        let mut biased = sums;
        #[unroll]
        for i in 0..sums.vector_size() {
            biased.insert(i, self.bias.add_to(sums.extract(i), batch, col + i));
        }
        let rounded = narrow::<O, N>(biased);
        if self.keeps_product() {
            let place = self.place(line, col);
            self.values[place] = rounded;
        }
        let is_fused = self.fused.is_present();
        if comptime![is_fused] {
            let (values, mut lanes) = (widen::<O, N>(rounded), Sequence::<f32>::new());
            #[unroll]
            for i in 0..sums.vector_size() {
                lanes.push(values.extract(i));
            }
            let at = self.fused.place(line, col);
            self.fused.store(&at, lanes);
        }
    }

    pub(super) fn keeps_product(&self) -> bool {
        let is_fused = self.fused.is_present();
        if comptime![is_fused] { self.keeps_product != 0 } else { true.runtime() }
    }

    /// The vector that starts at `col` of `line`.
    pub(super) fn place(&self, line: usize, col: usize) -> usize {
        self.lines.offset(line) + col / N::value()
    }
}

impl Destination<'_> {
    /// One that takes the sums as they are.
    pub(super) fn bare(view: View) -> Self {
        Self { view, bias: None, epilogue: None }
    }

    /// For a kernel that also addresses `others`.
    pub(super) fn address_type<'a>(
        &self,
        others: impl IntoIterator<Item = &'a View>,
    ) -> AddressType {
        let types = [
            grid::address_type(others),
            grid::address_type([&self.view].into_iter().chain(self.bias)),
            self.epilogue.map_or(AddressType::U32, Epilogue::address_type),
        ];
        if types.contains(&AddressType::U64) { AddressType::U64 } else { AddressType::U32 }
    }

    /// The argument of a kernel that stores `width` sums at a time.
    pub(super) fn argument<S: Numeric, O: Numeric, N: Size>(
        &self,
        client: &Client,
        address_type: AddressType,
        width: usize,
    ) -> OutputLaunch<S, O, N> {
        self.argument_with(width, fused_argument(client, self.epilogue, address_type, width, false))
    }

    pub(super) fn argument_with<S: Numeric, O: Numeric, N: Size>(
        &self,
        width: usize,
        fused: crate::expression::FusedLaunch,
    ) -> OutputLaunch<S, O, N> {
        let Self { view, bias, epilogue } = self;
        let stride = bias.map_or(0, |bias| bias.strides[bias.rank() - 1]);
        let batch_stride = bias.filter(|bias| bias.rank() == 2).map(|bias| bias.strides[0]);
        let values = bias.map(View::buffer).into();
        let bias = BiasLaunch::new(values, stride, batch_stride.into(), view.width() - 1);
        let keeps_product = epilogue.is_none_or(|epilogue| epilogue.fusion.keeps_product);
        OutputLaunch::new(view.buffer(), line_walk(view, width), bias, fused, keeps_product.into())
    }
}
