//! Launches the operations whose kernels are tuned: matrix products and convolutions.

use bf16_autotune::gemm::{self, Candidate, Field};
use bf16_kernels::convolution::{Chooser, Convolution};
use bf16_kernels::gemm::{Fp8, Gemm, KTree, Kernel, Recipe, Scaling, Tally, joined};
use bf16_kernels::{Dtype, Error, View};
use cubecl::prelude::Client;

use super::Launcher;
use crate::op::{Op, Product, Role};

/// Scales this fine leave a gradient no need of E5M2's range.
const RECIPE: Recipe = Recipe { formats: [Fp8::E4M3; 2], scaling: Scaling::Block };

impl Launcher<'_> {
    /// Times the kernels for a product, on the device itself.
    pub(in crate::prepare) fn tune(mut self, op: &Op) -> Result<(), Error> {
        let client = self.client;
        match op {
            Op::Product(product) => {
                gemm::choose(client, &self.gemm(product)?, product.field).map(drop)
            }
            Op::Convolution { convolution, field, .. } => {
                let choose = &mut |gemm: &Gemm| gemm::choose(client, gemm, *field).map(ours);
                self.convolve(convolution, None, choose).map(drop)
            }
            _ => unreachable!("only products are tuned"),
        }
    }

    pub(super) fn product(&mut self, product: &Product) -> Result<View, Error> {
        let gemm = self.gemm(product)?;
        if gemm.dtype() == Dtype::F32 {
            self.notes.gemm_kernels.push(Kernel::F32.family().into());
            return Ok(Kernel::F32.launch(self.client, &gemm)?.with_rank(product.shape.len()));
        }
        let winner = known(self.client, &gemm, product.field)?;
        let Some(winner) = winner else {
            self.is_tuned = false;
            return Ok(
                gemm::rehearse(self.client, &gemm, product.field)?.with_rank(product.shape.len())
            );
        };
        let suffix = if gemm.fp8().is_some() { " in fp8" } else { "" };
        self.notes.gemm_kernels.push(format!("{winner}{suffix}").into());
        if let Candidate::Ours(kernel) = winner {
            self.notes.repacks += kernel.repacks(&gemm);
        }
        Ok(winner.launch(self.client, &gemm)?.with_rank(product.shape.len()))
    }

    fn gemm(&mut self, product: &Product) -> Result<Gemm, Error> {
        let Product { in_fp8, tree, transposed, ref shape, dtype, .. } = *product;
        let operands = [self.float(Role::Lhs), self.float(Role::Rhs)];
        let rank = operands[0].shape().len().max(operands[1].shape().len());
        let batch = [&vec![1; rank - shape.len()][..], &shape[..shape.len() - 2]].concat();
        let turned = |x: View, side: usize| if transposed[side] { x.transposed() } else { x };
        let operands = operands.map(|operand| operand.with_rank(rank));
        let (mut gemm, tree) = if operands[0].dtype() == Dtype::F32 {
            let [lhs, rhs] = operands;
            (Gemm::in_f32(turned(lhs, 0), turned(rhs, 1), &batch)?, tree.and(KTree::coarse(1).ok()))
        } else {
            let state =
                |[lhs, rhs]: [View; 2]| Gemm::summed_to(turned(lhs, 0), turned(rhs, 1), &batch);
            let (gemm, copies) = joined(self.client, operands, state)?;
            self.notes.repacks = copies;
            (gemm.with_tally(self.tallies.on_f16.clone()), tree)
        };
        if let Some(bias) = self.optional(Role::Bias) {
            gemm = gemm.with_bias(bias)?;
        }
        if let Some(tree) = tree {
            gemm = gemm.with_tree(tree);
        }
        if dtype == Dtype::F32 {
            gemm = gemm.with_f32_output();
        }
        match in_fp8.then(|| gemm.in_fp8(self.client, RECIPE)).transpose() {
            Err(Error::DoesNotApply(reason)) => {
                self.notes.not_in_fp8 = Some(reason);
                Ok(gemm)
            }
            cast => Ok(cast?.unwrap_or(gemm)),
        }
    }

    pub(super) fn convolution(
        &mut self,
        convolution: &Convolution,
        field: Field,
    ) -> Result<View, Error> {
        let (client, mut kernels, mut is_tuned) = (self.client, Vec::new(), true);
        let choose = &mut |gemm: &Gemm| {
            let winner = match gemm.dtype() {
                Dtype::F32 => Some(Kernel::F32),
                _ => known(client, gemm, field)?.map(ours),
            };
            is_tuned &= winner.is_some();
            kernels.extend(winner.map(|kernel| kernel.to_string().into()));
            winner.map_or_else(|| gemm::rehearse_trials(client, gemm, field), Ok)
        };
        let result = self.convolve(convolution, Some(&self.tallies.on_f16), choose);
        (self.notes.gemm_kernels, self.is_tuned) = (kernels, is_tuned);
        result
    }

    fn convolve(
        &mut self,
        convolution: &Convolution,
        tally: Option<&Tally>,
        choose: Chooser,
    ) -> Result<View, Error> {
        let operands = [Role::Lhs, Role::Rhs].map(|role| self.float(role));
        convolution.launch(self.client, operands, self.optional(Role::Bias), tally, choose)
    }
}

/// The tuner's choice, if it has made one.
fn known(client: &Client, gemm: &Gemm, field: Field) -> Result<Option<Candidate>, Error> {
    gemm::known(client, gemm, field).map_err(|why| {
        Error::Invalid(format!(
            "the forced kernel cannot compute this product ({why}): force a family, or none"
        ))
    })
}

fn ours(candidate: Candidate) -> Kernel {
    let Candidate::Ours(kernel) = candidate else { unreachable!("no convolution runs in cuBLAS") };
    kernel
}
