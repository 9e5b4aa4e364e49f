//! Batch, group and instance norm, on `[batch, channels, axes..]`.
//!
//! Each pass has kernels only for its sums, which read an expression. Its result is again an
//! expression, of the input and a few numbers for each channel, so that it joins the activation and
//! the residual around it.
//!
//! This module serves `bf16-engine`, and may change in any release.

mod finish;
mod partials;

use cubecl::prelude::*;

use self::partials::{Partials, Terms};
use crate::expression::{Binary, Computed, Expr};
use crate::{Dtype, View};

/// Which elements share a mean and a variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Over {
    /// Those of one channel, in all the images.
    Batch,
    /// Those of one image, in each of this many groups of channels.
    Groups(usize),
}

/// `(x - mean) / sqrt(variance + epsilon) * gamma + beta`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChannelNorm {
    pub over: Over,
    /// Whether the input's channels are neighbours in memory. It only changes the order of the sums.
    pub is_channels_last: bool,
}

/// The averages that a batch norm keeps.
pub struct Running {
    /// The f32 means and variances so far, if there are any.
    pub averages: Option<[View; 2]>,
    /// The batch's share of the new ones.
    pub momentum: f32,
}

impl Over {
    /// Of a table that has `rows` numbers for each channel of each image, or of the batch.
    pub fn table_shape(self, rows: usize, x: &[usize]) -> [usize; 3] {
        [rows, if self == Self::Batch { 1 } else { x[0] }, x[1]]
    }

    fn channels_per_group(self, channels: usize) -> usize {
        match self {
            Self::Batch => 1,
            Self::Groups(groups) => channels / groups,
        }
    }
}

impl ChannelNorm {
    /// The rows of the statistics: the mean, `gamma` over the deviation, and 1 over the deviation.
    pub const STATISTICS: usize = 3;
    /// The rows of the backward pass's table: the factor of `x - mean`, and the constant term.
    pub const CORRECTIONS: usize = 2;

    /// The table of statistics, and then the new `running` mean and variance. `x` must have elements.
    pub fn statistics(
        self,
        client: &Client,
        x: Computed,
        gamma: Option<&View>,
        epsilon: f32,
        running: Option<Running>,
    ) -> Vec<View> {
        let partials = Partials::of(client, self, &x, Terms::Moments(x.root));
        finish::statistics(client, &partials, gamma, epsilon, running)
    }

    /// The table of corrections, and then the gradients of any `gamma` and of beta. `sums` computes
    /// the output's gradient, and at `product` that times `x - mean`.
    pub fn corrections(
        self,
        client: &Client,
        (sums, product): (Computed, u8),
        statistics: &View,
        gamma: Option<&View>,
    ) -> Vec<View> {
        let partials = Partials::of(client, self, &sums, Terms::Pair(sums.root, product));
        finish::corrections(client, &partials, statistics, gamma)
    }

    /// The output. `centered` is `x - mean`.
    pub fn output<B: Clone + PartialEq>(
        centered: Expr<B>,
        scale: &Expr<B>,
        beta: Option<&Expr<B>>,
    ) -> Expr<B> {
        match beta {
            Some(beta) => centered.multiply_add(scale, beta),
            None => centered.binary(Binary::Mul, scale),
        }
    }

    /// The input's gradient.
    pub fn gradient<B: Clone + PartialEq>(
        dy: Expr<B>,
        centered: Expr<B>,
        scale: &Expr<B>,
        [factor, constant]: &[Expr<B>; 2],
    ) -> Expr<B> {
        dy.multiply_add(scale, &centered.multiply_add(factor, constant))
    }
}

fn new_table(client: &Client, shape: &[usize]) -> View {
    View::empty(client, shape, Dtype::F32)
}
