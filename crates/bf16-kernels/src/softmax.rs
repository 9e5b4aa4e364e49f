//! Softmax and its logarithm, along any dimension.

use cubecl::prelude::*;

use crate::error::{require_alike, require_shape};
use crate::math::{exp, minus_infinity};
use crate::rows::{Appetite, Extent, Layout, Normalizer, Rows, Team, as_rows, rows_argument};
use crate::{Dtype, Error, View, grid};

/// Which function of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Softmax {
    /// `exp(x) / sum(exp(x))`.
    Plain,
    /// Its logarithm.
    Log,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn softmax_forward<S: Numeric, O: Numeric, N: Size>(
    x: &Rows<S, N>,
    y: &mut Rows<O, N>,
    extent: &Extent,
    #[comptime] kind: Softmax,
    #[comptime] layout: Layout,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    let share = comptime![layout.share()];
    let mut team = Team::new(extent, layout);
    let mut values = Array::<f32>::new(share);
    let keeps_terms = comptime![layout.holds && kind == Softmax::Plain];
    let mut own = Normalizer::new();
    for round in 0..team.rounds() {
        x.read_into(&mut values, &team, round, minus_infinity());
        let terms = own.absorb(&values, share);
        #[unroll]
        for i in 0..comptime![if keeps_terms { share } else { 0 }] {
            values[i] = terms[i];
        }
    }
    let row = own.of_row(&mut team);
    let (scale, log_sum) = (1.0f32 / row.sum, row.sum.ln());
    let of_terms = exp(own.max - row.max) * scale;
    for round in 0..team.rounds() {
        x.read_again(&mut values, &team, round, minus_infinity());
        #[unroll]
        for i in 0..share {
            let shifted = values[i] - row.max;
            values[i] = if comptime![kind == Softmax::Log] {
                shifted - log_sum
            } else if keeps_terms {
                values[i] * of_terms
            } else {
                exp(shifted) * scale
            };
        }
        y.write(&values, &team, round);
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn softmax_backward<S: Numeric, G: Numeric, O: Numeric, N: Size>(
    y: &Rows<S, N>,
    dy: &Rows<G, N>,
    dx: &mut Rows<O, N>,
    extent: &Extent,
    #[comptime] kind: Softmax,
    #[comptime] layout: Layout,
    #[define(S, G, O)] _storage: [ElemType; 3],
) {
    let share = comptime![layout.share()];
    let mut team = Team::new(extent, layout);
    let mut outputs = Array::<f32>::new(share);
    let mut gradients = Array::<f32>::new(share);
    let mut own = 0.0f32;
    for round in 0..team.rounds() {
        y.read_into(&mut outputs, &team, round, 0.0f32);
        dy.read_into(&mut gradients, &team, round, 0.0f32);
        #[unroll]
        for i in 0..share {
            own = if comptime![kind == Softmax::Log] {
                own + gradients[i]
            } else {
                fma(gradients[i], outputs[i], own)
            };
        }
    }
    let total = team.sum(own);
    for round in 0..team.rounds() {
        y.read_again(&mut outputs, &team, round, 0.0f32);
        dy.read_again(&mut gradients, &team, round, 0.0f32);
        #[unroll]
        for i in 0..share {
            gradients[i] = if comptime![kind == Softmax::Log] {
                fma(exp(outputs[i]), -total, gradients[i])
            } else {
                outputs[i] * (gradients[i] - total)
            };
        }
        dx.write(&gradients, &team, round);
    }
}

impl Softmax {
    /// The function of each line of `x` along `dim`.
    pub fn forward(self, client: &Client, x: &View, dim: usize) -> Result<View, Error> {
        self.forward_in(client, x, dim, x.dtype)
    }

    /// The same with an output of `dtype`.
    #[doc(hidden)]
    pub fn forward_in(
        self,
        client: &Client,
        x: &View,
        dim: usize,
        dtype: Dtype,
    ) -> Result<View, Error> {
        let out = View::empty(client, x.shape(), dtype);
        let [x, y] = as_rows([x, &out], dim)?;
        if x.len() > 0 {
            let layout = Layout::new(client, &[&x, &y], Appetite::for_softmax(client, x.width()));
            // SAFETY: a team guards its columns, and writes only to a row that exists.
            unsafe {
                softmax_forward::launch_unchecked(
                    client,
                    layout.cube_count(client, x.height()),
                    layout.cube_dim(),
                    grid::address_type([&x, &y]),
                    layout.vector,
                    rows_argument(&x, layout),
                    rows_argument(&y, layout),
                    Layout::extent(&x),
                    self,
                    layout,
                    [x.dtype, dtype].map(|dtype| dtype.storage(client)),
                );
            }
        }
        Ok(out)
    }

    /// The input's gradient, from the output `y` and its gradient `dy`.
    pub fn backward(self, client: &Client, y: &View, dy: &View, dim: usize) -> Result<View, Error> {
        require_alike(y, &[("the gradient", dy)])?;
        self.backward_in(client, [y, dy], dim, y.dtype)
    }

    /// The same for operands of any types, with a result of `dtype`.
    #[doc(hidden)]
    pub fn backward_in(
        self,
        client: &Client,
        [y, dy]: [&View; 2],
        dim: usize,
        dtype: Dtype,
    ) -> Result<View, Error> {
        require_shape(y, "the gradient", dy.shape())?;
        let out = View::empty(client, y.shape(), dtype);
        let [y, dy, dx] = as_rows([y, dy, &out], dim)?;
        if y.len() > 0 {
            let layout = Layout::new(
                client,
                &[&y, &dy, &dx],
                Appetite { usual: 3, most: 4, ..Appetite::USUAL },
            );
            // SAFETY: as in the forward pass.
            unsafe {
                softmax_backward::launch_unchecked(
                    client,
                    layout.cube_count(client, y.height()),
                    layout.cube_dim(),
                    grid::address_type([&y, &dy, &dx]),
                    layout.vector,
                    rows_argument(&y, layout),
                    rows_argument(&dy, layout),
                    rows_argument(&dx, layout),
                    Layout::extent(&y),
                    self,
                    layout,
                    [y.dtype, dy.dtype, dtype].map(|dtype| dtype.storage(client)),
                );
            }
        }
        Ok(out)
    }
}
