//! From a kernel's plan to its launches: copies of operands, the products, and what adds them up.

use cubecl::prelude::*;

use super::kernel::Family;
use super::output::Destination;
use super::schedule::Plan;
use super::{Gemm, Kernel, on_f16, reduce};
use crate::copy::copy_into;
use crate::error::applies_if;
use crate::expression::Affine;
use crate::view::{ALIGNMENT, row_major};
use crate::{Dtype, Error, Sum, View};

/// What a kernel's launcher is given.
pub(super) struct Job<'a> {
    pub(super) client: &'a Client,
    pub(super) gemm: &'a Gemm,
    pub(super) plan: Plan,
    /// With a matrix for each split of each batch.
    pub(super) out: Destination<'a>,
    /// `[splits, N]`, for the right operand's column sums.
    pub(super) column_sums: Option<View>,
    /// The output of the launch just before, if this one need not wait for that.
    pub(super) overlapped: Option<&'a View>,
}

impl Job<'_> {
    /// For a kernel that reads the operands where they lie.
    pub(super) fn address_type(&self) -> AddressType {
        self.out.address_type([self.gemm.lhs_memory(), &self.gemm.rhs.0])
    }
}

/// Launches of products that do not depend on each other. On Hopper each starts on the multiprocessors
/// that the one before has left, so short products run side by side, and a last wave is not idle.
struct Batch<'a> {
    client: &'a Client,
    /// The output of the last launch, if the next may overlap it.
    latest: Option<View>,
    /// What must wait for the products. It keeps their memory from being used again meanwhile.
    rest: Vec<Box<dyn FnOnce() + 'a>>,
}

/// Queues `products`, none of which may read another's result, and returns their results.
#[doc(hidden)]
pub fn launch_together(client: &Client, products: &[(Kernel, &Gemm)]) -> Result<Vec<View>, Error> {
    let mut batch = Batch::new(client);
    let mut results = Vec::with_capacity(products.len());
    for &(kernel, gemm) in products {
        let out = kernel.new_result(client, gemm)?;
        batch.add(kernel, gemm, &out)?;
        results.push(out);
    }
    batch.finish();
    Ok(results)
}

impl Kernel {
    /// Queues the product, and returns its result. Its rows may be padded: see [`View::strides`].
    pub fn launch(self, client: &Client, gemm: &Gemm) -> Result<View, Error> {
        Ok(launch_together(client, &[(self, gemm)])?.remove(0))
    }

    /// Queues a product whose result starts where `out` does, and is laid out as it asks.
    pub(crate) fn launch_into(self, client: &Client, gemm: &Gemm, out: &View) -> Result<(), Error> {
        let mut batch = Batch::new(client);
        batch.add(self, gemm, out)?;
        batch.finish();
        Ok(())
    }

    fn new_result(self, client: &Client, gemm: &Gemm) -> Result<View, Error> {
        let is_fused = self.fuses(gemm, &self.plan(client, gemm)?);
        Ok(match &gemm.out_strides {
            Some(strides) => View::empty_strided(client, &gemm.out_shape, strides, gemm.out_dtype),
            // Nothing is stored there, so one row stands for all.
            None if is_fused && gemm.fusion().is_some_and(|fusion| !fusion.keeps_product) => {
                output(client, &[gemm.n()], gemm.out_dtype).broadcast(&gemm.out_shape)
            }
            None => output(client, &gemm.out_shape, gemm.out_dtype),
        })
    }

    /// Whether the launches of the product compute its epilogue too.
    fn fuses(self, gemm: &Gemm, plan: &Plan) -> bool {
        match self.0 {
            // Hopper's takes the tile from its boxes, which hold halves.
            Family::Hopper(_) if plan.splits == 1 || plan.cut.is_some() => {
                gemm.out_dtype != Dtype::F32 && !gemm.scatters()
            }
            _ => true,
        }
    }

    /// Whether they sum the right operand's columns too.
    fn sums_columns(self, gemm: &Gemm, plan: &Plan) -> bool {
        let Family::Hopper(tiling) = self.0 else { return false };
        tiling.summed_chunks(gemm, plan.cut.unwrap_or(gemm.m())).is_some()
    }

    /// Whether its launches may run beside others. One that has a copy or scratch memory of its own
    /// waits for the first, and frees both while it runs.
    fn overlaps(self, gemm: &Gemm) -> bool {
        matches!(self.0, Family::Hopper(_))
            && self.repacks(gemm) == 0
            && gemm.walked_tree.is_none()
            && gemm.groups.is_none()
    }
}

impl<'a> Batch<'a> {
    fn new(client: &'a Client) -> Self {
        Self { client, latest: None, rest: Vec::new() }
    }

    fn add(&mut self, kernel: Kernel, gemm: &'a Gemm, out: &View) -> Result<(), Error> {
        let (client, plan) = (self.client, kernel.plan(self.client, gemm)?);
        if out.len() == 0 {
            return Ok(());
        }
        if let Some(halves) = gemm.halves(&as_matrices(out, gemm)) {
            self.latest = None;
            return halves.iter().try_for_each(|(half, out)| kernel.launch_into(client, half, out));
        }
        let mut own = match () {
            _ if kernel.joins_terms(gemm) => gemm.with_joined_terms(client),
            _ if kernel.needs_dense_depth(gemm) => gemm.with_dense_depth(client),
            _ => gemm.clone(),
        };
        plan.make_table(client, &mut own);
        let epilogue = own.epilogue.take_if(|_| !kernel.fuses(gemm, &plan));
        let column_sums = own.column_sums.take_if(|_| !kernel.sums_columns(gemm, &plan));

        let matrices = match own.out_strides.clone() {
            Some(strides) => View { shape: own.out_shape.clone(), strides, ..out.clone() },
            None => as_matrices(out, &own),
        };
        let overlaps = kernel.overlaps(gemm);
        if let Family::OnF16(mode) = kernel.0 {
            self.latest = None;
            on_f16::launch(client, &own, mode, own.destination(matrices))?;
        } else if let Some(cut) = plan.cut {
            for (start, len) in [(0, cut), (cut, own.m() - cut)] {
                let (rows, out) = (own.rows(start, len), matrices.clone().narrow(1, start, len));
                self.follow(kernel, plan.of_part(&rows), rows, out, overlaps);
            }
        } else {
            self.follow(kernel, plan, own, matrices, overlaps);
        }
        let out = out.clone();
        self.rest.push(Box::new(move || {
            epilogue.into_iter().for_each(|epilogue| epilogue.apply(client, &out));
            column_sums.into_iter().for_each(|sums| gemm.sum_columns_into(client, &sums));
        }));
        Ok(())
    }

    fn follow(&mut self, kernel: Kernel, plan: Plan, gemm: Gemm, result: View, overlaps: bool) {
        let (client, overlapped) = (self.client, self.latest.take().filter(|_| overlaps));
        let mut run = |out: Destination, column_sums| {
            self.latest = overlaps.then(|| out.view.clone());
            kernel.run(Job {
                client,
                gemm: &gemm,
                plan,
                out,
                column_sums,
                overlapped: overlapped.as_ref(),
            });
        };
        if plan.splits == 1 {
            return run(gemm.destination(result), gemm.column_sums.clone());
        }
        let parts = output(client, &[&[plan.splits], result.shape()].concat(), Dtype::F32);
        let with_parts = |sums| [View::empty(client, &[plan.splits, gemm.n()], Dtype::F32), sums];
        let columns = gemm.column_sums.clone().map(with_parts);
        run(
            Destination::bare(as_matrices(&parts, &gemm)),
            columns.as_ref().map(|[parts, _]| parts.clone()),
        );
        self.rest.push(Box::new(move || {
            let nodes = gemm.walked_tree.map(|tree| tree.nodes);
            reduce::sum_into(client, &parts, nodes, &gemm.destination(result), columns);
        }));
    }

    fn finish(self) {
        self.rest.into_iter().for_each(|launch| launch());
    }
}

impl Gemm {
    fn destination(&self, view: View) -> Destination<'_> {
        Destination { view, bias: self.bias.as_ref(), epilogue: self.epilogue.as_ref() }
    }

    /// Makes the column sums in a pass of their own.
    fn sum_columns_into(&self, client: &Client, sums: &View) {
        let terms = self.rhs.0.clone().transposed();
        Sum::over(&Vec::from_iter(0..terms.rank() - 1)).launch_into(client, &terms, sums);
    }

    /// Queues what another library's product, whose result is `out`, leaves undone.
    #[doc(hidden)]
    pub fn complete(&self, client: &Client, out: &View) {
        self.epilogue.iter().for_each(|epilogue| epilogue.apply(client, out));
        self.column_sums.iter().for_each(|sums| self.sum_columns_into(client, sums));
    }

    /// For another library to multiply: `[B, M, K]` and `[B, K, N]`.
    pub fn strided_operands(&self) -> Result<[View; 2], Error> {
        applies_if(!self.is_repeatable(), "it cannot follow a tree")?;
        applies_if(self.out_strides.is_none(), "it is part of a convolution")?;
        applies_if(self.scales.is_none(), "no FP8 form")?;
        applies_if(self.batch_rank() <= 1 && self.summed_rank == 0, "an irregular batch")?;
        applies_if(self.second_term.is_none(), "it has two terms")?;
        applies_if(self.groups.is_none(), "no grouped form")?;
        applies_if(self.k() * self.out_shape.num_elements() > 0, "an empty dimension")?;
        let [lhs, rhs] = [&self.lhs, &self.rhs].map(|operand| operand.0.clone().with_rank(3));
        Ok([lhs, rhs.transposed()])
    }

    /// A new output for [`Self::strided_operands`], which holds the bias if there is one: as
    /// `[B, M, N]`, and in the result's shape.
    pub fn strided_output(&self, client: &Client) -> [View; 2] {
        let out = output(client, &self.out_shape, self.out_dtype);
        let matrices = as_matrices(&out, self);
        if let Some(bias) = &self.bias {
            let (shape, strides) = (matrices.shape.clone(), [0, 0, bias.strides[0]].into());
            copy_into(client, &View { shape, strides, ..bias.clone() }, &matrices);
        }
        [matrices, out]
    }
}

/// Rows are dense where they can be, as reshaping padded rows copies them. Where the device has
/// copy engines, they also start at the 16-byte boundaries that those need.
fn pitch_multiple(client: &Client) -> usize {
    if client.properties().features.copy_async { ALIGNMENT } else { 1 }
}

pub(crate) fn output(client: &Client, shape: &[usize], dtype: Dtype) -> View {
    View::empty_with_pitch(client, shape, dtype, pitch_multiple(client))
}

/// Whether the device's fastest kernels compute the epilogue of a result of `dtype` themselves.
#[doc(hidden)]
pub fn takes_epilogue(client: &Client, dtype: Dtype) -> bool {
    dtype != Dtype::F32 || crate::ptx::wgmma::applies(client).is_err()
}

/// How a product's result of `shape` will lie.
#[doc(hidden)]
pub fn result_layout(client: &Client, shape: &[usize]) -> Affine {
    let strides = row_major(shape, pitch_multiple(client)).0;
    Affine::new(0, shape, strides.iter().map(|&stride| stride as isize))
}

fn as_matrices(out: &View, gemm: &Gemm) -> View {
    let (m, n, pitch) = (gemm.m(), gemm.n(), out.strides[out.rank() - 2]);
    View {
        shape: [out.len() / (m * n), m, n].into(),
        strides: [m * pitch, pitch, 1].into(),
        ..out.clone()
    }
}
