//! Launches the operations whose kernels are tuned: matrix products and convolutions.

use bf16_autotune::gemm::{self, Candidate, Field};
use bf16_kernels::convolution::{Chooser, Convolution, Extras};
use bf16_kernels::expression::{Element, Epilogue, Fusion};
use bf16_kernels::gemm::{Gemm, KTree, Kernel, Tally, joined, launch_together};
use bf16_kernels::{Dtype, Error, View};
use cubecl::prelude::Client;

use super::{Launcher, bare, retyped};
use crate::engine::FORMATS;
use crate::op::{Op, Order, Product, Role, Tensor};

impl Launcher<'_> {
    /// Times the kernels for a product, on the device itself.
    pub(in crate::prepare) fn tune(mut self, op: &Op, words: &[u32]) -> Result<(), Error> {
        let client = self.client;
        let (op, fusion) =
            if let Op::Fused(fused) = op { (&fused.0, Some(&fused.1)) } else { (op, None) };
        let epilogue = self.epilogue(fusion, words);
        let products = match op {
            Op::Product(product) => std::slice::from_ref(product),
            Op::Products(products) => products,
            Op::Convolution { convolution, field, .. } => {
                let choose = &mut |gemm: &Gemm| gemm::choose(client, gemm, *field).map(ours);
                return self.convolve(convolution, epilogue, None, choose).map(drop);
            }
            _ => unreachable!("only products are tuned"),
        };
        for product in products {
            let gemm = self.whole_gemm(product, epilogue.clone())?.0;
            if gemm.dtype() != Dtype::F32 {
                gemm::choose(client, &gemm, field_of(client, product, &gemm)?)?;
            }
        }
        Ok(())
    }

    /// `op` is a product or a convolution.
    pub(super) fn multiply(
        &mut self,
        op: &Op,
        fusion: Option<&Fusion>,
        words: &[u32],
    ) -> Result<Vec<Tensor>, Error> {
        let epilogue = self.epilogue(fusion, words);
        let targets = epilogue.iter().flat_map(Epilogue::outputs).cloned().collect();
        let (result, sums) = match op {
            Op::Product(product) => {
                let (gemm, sums) = self.whole_gemm(product, epilogue)?;
                let result = self.candidate(&gemm, product)?.launch(self.client, &gemm)?;
                (result.with_rank(product.shape.len()), sums)
            }
            Op::Convolution { convolution, field, .. } => {
                (self.convolution(convolution, epilogue, *field)?, None)
            }
            _ => unreachable!("nothing else has an epilogue"),
        };
        let result = Some(retyped(result, Element::Float));
        let result = result.filter(|_| fusion.is_none_or(|fusion| fusion.keeps_product));
        Ok(result.into_iter().chain(sums).chain(bare::<Vec<_>>(targets)).collect())
    }

    fn epilogue(&mut self, fusion: Option<&Fusion>, words: &[u32]) -> Option<Epilogue> {
        // SAFETY: the engine's loads lie inside their buffers, and it has asked if they suit.
        Some(unsafe { Epilogue::new(self.client, fusion?, self.buffers(Role::Input), words) })
    }

    pub(super) fn products(&mut self, products: &[Product]) -> Result<Vec<Tensor>, Error> {
        let mut stated = Vec::new();
        for product in products {
            let (gemm, sums) = self.whole_gemm(product, None)?;
            stated.push((self.candidate(&gemm, product)?, gemm, sums));
        }
        let ours = stated.iter().filter_map(|(candidate, gemm, _)| match candidate {
            Candidate::Ours(kernel) => Some((*kernel, gemm)),
            _ => None,
        });
        let mut results = launch_together(self.client, &Vec::from_iter(ours))?.into_iter();
        let mut outputs = Vec::new();
        for ((candidate, gemm, sums), product) in stated.into_iter().zip(products) {
            let result = match candidate {
                Candidate::Ours(_) => results.next().expect("a result for each"),
                other => other.launch(self.client, &gemm)?,
            };
            outputs.push(retyped(result.with_rank(product.shape.len()), Element::Float));
            outputs.extend(sums);
        }
        Ok(outputs)
    }

    /// The product with all that it is to do besides, and its column sums.
    fn whole_gemm(
        &mut self,
        product: &Product,
        epilogue: Option<Epilogue>,
    ) -> Result<(Gemm, Option<Tensor>), Error> {
        let gemm = epilogue.into_iter().fold(self.gemm(product)?, Gemm::with_epilogue);
        let sums = product.column_sums.map(|dtype| View::empty(self.client, &[gemm.n()], dtype));
        let gemm = sums.iter().cloned().fold(gemm, Gemm::with_column_sums);
        Ok((gemm, sums.map(|sums| retyped(sums, Element::Float))))
    }

    /// What is to compute `gemm`, or to stand in for that until the tuner has chosen.
    fn candidate(&mut self, gemm: &Gemm, product: &Product) -> Result<Candidate, Error> {
        if gemm.dtype() == Dtype::F32 {
            self.notes.gemm_kernels.push(Kernel::F32.family().into());
            return Ok(Candidate::Ours(Kernel::F32));
        }
        let field = field_of(self.client, product, gemm)?;
        let Some(winner) = known(self.client, gemm, field)? else {
            self.is_tuned = false;
            return gemm::rehearse(self.client, gemm, field).map(Candidate::Ours);
        };
        let suffix = if gemm.fp8().is_some() { " in fp8" } else { "" };
        self.notes.gemm_kernels.push(format!("{winner}{suffix}").into());
        if let Candidate::Ours(kernel) = winner {
            self.notes.repacks += kernel.repacks(gemm);
        }
        Ok(winner)
    }

    fn gemm(&mut self, product: &Product) -> Result<Gemm, Error> {
        let Product { in_fp8, order, transposed, ref shape, dtype, .. } = *product;
        let tree = if let Order::Tree(tree) = order { Some(tree) } else { None };
        let operands = [self.float(Role::Lhs), self.float(Role::Rhs)];
        let rank =
            operands.iter().map(|operand| operand.shape().len()).fold(shape.len(), usize::max);
        let batch = [&vec![1; rank - shape.len()][..], &shape[..shape.len() - 2]].concat();
        let turned = |x: View, side: usize| if transposed[side] { x.transposed() } else { x };
        let (mut gemm, tree) = if in_fp8 {
            let ([lhs, rhs], scales) = (operands, [Role::LhsScales, Role::RhsScales]);
            let [of_lhs, of_rhs] = scales.map(|role| self.float(role));
            (Gemm::of_codes([[lhs, of_lhs], [rhs, of_rhs]], FORMATS, shape), None)
        } else if operands[0].dtype() == Dtype::F32 {
            let [lhs, rhs] = operands.map(|operand| operand.with_rank(rank));
            (Gemm::in_f32(turned(lhs, 0), turned(rhs, 1), &batch)?, tree.and(KTree::coarse(1).ok()))
        } else {
            let state =
                |[lhs, rhs]: [View; 2]| Gemm::summed_to(turned(lhs, 0), turned(rhs, 1), &batch);
            let operands = operands.map(|operand| operand.with_rank(rank));
            let (gemm, copies) = joined(self.client, operands, state)?;
            self.notes.repacks += copies;
            (gemm.with_tally(self.tallies.on_f16.clone()), tree)
        };
        if let Some(bias) = self.next_if(Role::Bias) {
            let bias = if bias.shape() == [1] { bias.broadcast(&[gemm.n()]) } else { bias };
            gemm = gemm.with_bias(bias)?;
        }
        if let Some(lhs) = self.next_if(Role::SecondLhs) {
            gemm = gemm.with_second_term(turned(lhs, 0), turned(self.float(Role::SecondRhs), 1))?;
        }
        if let Some(tree) = tree {
            gemm = gemm.with_tree(tree);
        }
        Ok(if dtype == Dtype::F32 { gemm.with_f32_output() } else { gemm })
    }

    fn convolution(
        &mut self,
        convolution: &Convolution,
        epilogue: Option<Epilogue>,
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
            winner.map_or_else(|| gemm::rehearse(client, gemm, field), Ok)
        };
        let result = self.convolve(convolution, epilogue, Some(&self.tallies.on_f16), choose);
        (self.notes.gemm_kernels, self.is_tuned) = (kernels, is_tuned);
        result
    }

    fn convolve(
        &mut self,
        convolution: &Convolution,
        epilogue: Option<Epilogue>,
        tally: Option<&Tally>,
        choose: Chooser,
    ) -> Result<View, Error> {
        let operands = [Role::Lhs, Role::Rhs].map(|role| self.float(role));
        let extras = Extras { bias: self.optional(Role::Bias), epilogue, tally };
        convolution.launch(self.client, operands, extras, choose)
    }
}

/// The kernels among which the tuner may choose.
fn field_of(client: &Client, product: &Product, gemm: &Gemm) -> Result<Field, Error> {
    if product.order != Order::Fixed {
        return Ok(product.field);
    }
    let kernels = product.field.kernels().filter(|kernel| !kernel.rounds_operands());
    let first = Kernel::shortlist_among(kernels, client, gemm).into_iter().next();
    first.map_or(Ok(product.field), |kernel| Field::default().only(&kernel.to_string()))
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
