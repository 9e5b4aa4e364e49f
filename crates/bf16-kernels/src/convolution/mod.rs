//! Convolutions along one to three axes: the forward pass and both gradients.
//!
//! Each pass is one or more of our GEMMs, whose left operand is the windows of an image. A
//! depthwise one has its own kernels. A transposed convolution is the data gradient of a plain one.
//! Tensors have Burn's dimensions, `[batch, channels, axes..]`. They are read in place when the
//! channels lie last in memory, which is how results are written.
//!
//! This module serves `bf16-engine`, and may change in any release.

mod depthwise;
mod geometry;
mod packing;
mod phases;
mod products;

use cubecl::prelude::*;

pub use self::geometry::Geometry;
pub use crate::axis::Axis;
use crate::copy::{copy_into, fill};
use crate::error::require;
use crate::expression::{Affine, Epilogue};
use crate::gemm::{Gemm, Kernel, Tally, output, result_layout};
use crate::{Dtype, Error, View};

/// Which of the three tensors a launch computes from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// The output, from the input and the weights.
    Forward,
    /// The input's gradient, from the output's and the weights.
    Data,
    /// The weights' gradient, from the input and the output's gradient.
    Weights,
}

/// Picks the kernel of each product that a pass becomes.
pub type Chooser<'a> = &'a mut dyn FnMut(&Gemm) -> Result<Kernel, Error>;

/// One pass of a convolution, without its tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub geometry: Geometry,
    pub pass: Pass,
    /// Of the result: that of the operands, or f32.
    pub dtype: Dtype,
    /// Whether the bits must not depend on the choice within a family of kernels, and an image's
    /// must not depend on the batch.
    pub is_repeatable: bool,
}

/// What a launch does beside its sums.
#[derive(Clone, Default)]
pub struct Extras<'a> {
    /// It has an element for each channel of the result, which cannot be the weights' gradient.
    pub bias: Option<View>,
    /// Its columns are the channels. It needs [`Convolution::takes_epilogue`].
    pub epilogue: Option<Epilogue>,
    /// It counts what is rounded to fit f16 matrix units.
    pub tally: Option<&'a Tally>,
}

impl Convolution {
    pub fn operand_shapes(&self) -> [Vec<usize>; 2] {
        let [x, weights, y] = self.geometry.shapes();
        match self.pass {
            Pass::Forward => [x, weights],
            Pass::Data => [y, weights],
            Pass::Weights => [x, y],
        }
    }

    pub fn result_shape(&self) -> Vec<usize> {
        let [x, weights, y] = self.geometry.shapes();
        match self.pass {
            Pass::Forward => y,
            Pass::Data => x,
            Pass::Weights => weights,
        }
    }

    /// Whether the pass is one product, which has a row for each pixel.
    pub fn takes_epilogue(&self) -> bool {
        let Geometry { axes, groups, .. } = &self.geometry;
        let is_one_phase = match self.pass {
            Pass::Forward => true,
            Pass::Data => axes.iter().all(|axis| axis.stride == 1),
            Pass::Weights => false,
        };
        is_one_phase
            && *groups == 1
            && !self.geometry.is_depthwise()
            && self.geometry.shapes().iter().all(|shape| !shape.contains(&0))
    }

    /// How the result of such a pass will lie.
    pub fn result_layout(&self, client: &Client) -> Affine {
        let mut at = result_layout(client, &self.stored_shape());
        at.strides[1..].rotate_right(1);
        at
    }

    /// The result's, with the channels last.
    fn stored_shape(&self) -> Vec<usize> {
        let mut shape = self.result_shape();
        shape[1..].rotate_left(1);
        shape
    }

    /// Queues the pass. If an epilogue does not keep the product, the result may hold nothing.
    pub fn launch(
        &self,
        client: &Client,
        operands: [View; 2],
        Extras { bias, epilogue, tally }: Extras,
        choose: Chooser,
    ) -> Result<View, Error> {
        self.check(&operands, bias.as_ref())?;
        require!(epilogue.is_none() || self.takes_epilogue(), "this pass takes no epilogue");
        let shape = self.result_shape();
        let last = shape.len() - 1;
        let [first, second] = operands.map(|operand| operand.move_dim(1, last));
        let mut job = Job { client, convolution: self, bias, epilogue, tally, choose };
        let result = if first.len() == 0 || second.len() == 0 || shape.contains(&0) {
            let out = job.new_result();
            job.fill_with_bias(&out);
            out
        } else if self.geometry.is_depthwise() {
            depthwise::launch(&job, first, second)
        } else {
            products::launch(&mut job, first, second)?
        };
        Ok(result.move_dim(last, 1))
    }

    fn check(&self, operands: &[View; 2], bias: Option<&View>) -> Result<(), Error> {
        let (shapes, dtype) = (self.operand_shapes(), operands[0].dtype);
        require!(
            operands.iter().zip(&shapes).all(|(operand, shape)| operand.shape() == shape),
            "the operands must have the shapes {shapes:?}, not {:?}",
            operands.each_ref().map(View::shape)
        );
        require!(
            operands.iter().chain(bias).all(|view| view.dtype == dtype)
                && [dtype, Dtype::F32].contains(&self.dtype),
            "the operands and the bias must have one type, and the result that type or f32"
        );
        let channels = self.result_shape()[1];
        require!(
            bias.is_none_or(|bias| bias.shape() == [channels] && self.pass != Pass::Weights),
            "the bias must have shape [{channels}], and the weights' gradient takes none"
        );
        Ok(())
    }
}

/// A launch under way. From here on every tensor has its channels as its last dimension.
struct Job<'a> {
    client: &'a Client,
    convolution: &'a Convolution,
    bias: Option<View>,
    epilogue: Option<Epilogue>,
    tally: Option<&'a Tally>,
    choose: Chooser<'a>,
}

impl Job<'_> {
    fn new_result(&self) -> View {
        output(self.client, &self.convolution.stored_shape(), self.convolution.dtype)
    }

    /// Gives `out` the result of sums that have no terms.
    fn fill_with_bias(&self, out: &View) {
        match &self.bias {
            Some(bias) => copy_into(self.client, &bias.clone().broadcast(out.shape()), out),
            None => fill(self.client, out, 0.0),
        }
    }
}
