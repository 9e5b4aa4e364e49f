//! The GEMM kernels by name, and the rules that choose among them.

use cubecl::prelude::*;

use super::schedule::{Capacity, Plan};
use super::{Gemm, cmma, hopper, mma, on_f16, plain, reduce, single};
use crate::copy::copy_into;
use crate::error::applies_if;
use crate::view::ALIGNMENT;
use crate::{Dtype, Error, View, grid};

/// One way to compute a [`Gemm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel(Family);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Family {
    Hopper(hopper::Tiling),
    Mma(mma::Tiling),
    Cmma,
    OnF16(on_f16::Mode),
    Plain,
    Single,
}

/// What a kernel's launcher is given.
pub(super) struct Job<'a> {
    pub(super) client: &'a Client,
    pub(super) gemm: &'a Gemm,
    pub(super) plan: Plan,
    pub(super) bias: Option<&'a View>,
    /// `[splits * batches, M, N]`. If the product scatters, several dimensions count M.
    pub(super) out: View,
}

impl Job<'_> {
    /// For a kernel that reads the operands where they lie.
    pub(super) fn address_type(&self) -> AddressType {
        let operands = [self.gemm.lhs_memory(), &self.gemm.rhs.0];
        grid::address_type(operands.into_iter().chain([&self.out]).chain(self.bias))
    }
}

impl Kernel {
    /// The kernel that uses no matrix units, and applies to every problem.
    pub const PLAIN: Self = Self(Family::Plain);
    /// The only kernel for [`Gemm::in_f32`]. It is not among [`Self::all`].
    #[doc(hidden)]
    pub const F32: Self = Self(Family::Single);
    pub(super) const CMMA: Self = Self(Family::Cmma);

    /// Every kernel, the fastest families first.
    pub fn all() -> impl Iterator<Item = Self> {
        let hopper = hopper::TILINGS.into_iter().map(Family::Hopper);
        let mma = mma::TILINGS.into_iter().map(Family::Mma);
        let on_f16 = on_f16::Mode::ALL.map(Family::OnF16);
        hopper.chain(mma).chain([Family::Cmma]).chain(on_f16).chain([Family::Plain]).map(Self)
    }

    /// The few kernels worth timing on `gemm`, best guess first. They belong to one family, so
    /// with a tree they all give the same bits.
    pub fn shortlist(client: &Client, gemm: &Gemm) -> Vec<Self> {
        Self::shortlist_among(Self::all(), client, gemm)
    }

    /// The same, out of `kernels`, whose first family that applies is taken.
    pub fn shortlist_among(
        kernels: impl Iterator<Item = Self>,
        client: &Client,
        gemm: &Gemm,
    ) -> Vec<Self> {
        /// A kernel that is estimated to be this much slower than the best does not win.
        const MARGIN: f64 = 1.2;
        /// Each takes up to a second to compile.
        const MOST: usize = 2;

        let mut plans: Vec<(Self, Plan)> = Vec::new();
        for kernel in kernels {
            if plans.first().is_some_and(|(first, _)| first.family() != kernel.family()) {
                break;
            }
            plans.extend(kernel.plan(client, gemm).map(|plan| (kernel, plan)));
        }
        // The tuner times only the device, so it would not see what a second launch costs the host.
        if plans.iter().any(|(_, plan)| plan.is_host_bound()) {
            plans.retain(|(_, plan)| plan.is_one_launch());
        }
        let estimate =
            |(kernel, plan): (Self, Plan)| (kernel, plan.cost as f64 / kernel.efficiency(gemm));
        let mut ranked: Vec<_> = plans.into_iter().map(estimate).collect();
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        let close = ranked.iter().take_while(|(_, cost)| *cost <= ranked[0].1 * MARGIN);
        close.take(MOST).map(|&(kernel, _)| kernel).collect()
    }

    /// `wgmma`, `mma`, `cmma`, `plain` or a mode such as `on-f16-exact`. The kernel's name begins
    /// with it.
    pub fn family(self) -> &'static str {
        match self.0 {
            Family::Hopper(_) => "wgmma",
            Family::Mma(_) => "mma",
            Family::Cmma => "cmma",
            Family::OnF16(mode) => mode.name(),
            Family::Plain => "plain",
            Family::Single => "f32",
        }
    }

    /// Whether it may round an operand, and so cannot stand in for another kernel.
    pub fn rounds_operands(self) -> bool {
        matches!(self.0, Family::OnF16(mode) if mode != on_f16::Mode::Exact)
    }

    /// Whether its sums need all of K in one dimension of a stored operand.
    fn needs_dense_depth(self, gemm: &Gemm) -> bool {
        match self.0 {
            Family::OnF16(_) => gemm.summed_rank > 0 || gemm.unfolded.is_some(),
            _ => gemm.summed_rank > 0 && gemm.tree.is_some(),
        }
    }

    /// Whether the kernel can compute `gemm` on this device, or why not.
    pub fn applies(self, client: &Client, gemm: &Gemm) -> Result<(), Error> {
        self.plan(client, gemm).map(drop)
    }

    /// How many operands the kernel must copy before it can read them.
    pub fn repacks(self, gemm: &Gemm) -> usize {
        match self.0 {
            _ if self.needs_dense_depth(gemm) => 2,
            Family::Hopper(_) | Family::Mma(_) => gemm.aligned().iter().filter(|&&ok| !ok).count(),
            Family::Cmma | Family::OnF16(_) | Family::Plain | Family::Single => 0,
        }
    }

    /// Queues the product, and returns its result. Its rows may be padded: see [`View::strides`].
    pub fn launch(self, client: &Client, gemm: &Gemm) -> Result<View, Error> {
        self.applies(client, gemm)?;
        let out = match &gemm.out_strides {
            Some(strides) => View::empty_strided(client, &gemm.out_shape, strides, gemm.out_dtype),
            None => output(client, &gemm.out_shape, gemm.out_dtype),
        };
        self.launch_into(client, gemm, &out)?;
        Ok(out)
    }

    /// Queues a product whose result starts where `out` does, and is laid out as it asks.
    pub(crate) fn launch_into(self, client: &Client, gemm: &Gemm, out: &View) -> Result<(), Error> {
        let plan = self.plan(client, gemm)?;
        if out.len() == 0 {
            return Ok(());
        }
        let dense = self.needs_dense_depth(gemm).then(|| gemm.with_dense_depth(client));
        let gemm = dense.as_ref().unwrap_or(gemm);

        let matrices = match gemm.out_strides.clone() {
            Some(strides) => View { shape: gemm.out_shape.clone(), strides, ..out.clone() },
            None => as_matrices(out, gemm),
        };
        if let Family::OnF16(mode) = self.0 {
            on_f16::launch(client, gemm, mode, &matrices)?;
        } else if let Some(cut) = plan.cut {
            for (start, len) in [(0, cut), (cut, gemm.m() - cut)] {
                let (rows, out) = (gemm.rows(start, len), matrices.clone().narrow(1, start, len));
                self.follow(plan.of_part(&rows), client, &rows, out);
            }
        } else {
            self.follow(plan, client, gemm, matrices);
        }
        Ok(())
    }

    fn follow(self, plan: Plan, client: &Client, gemm: &Gemm, out: View) {
        let bias = gemm.bias.as_ref();
        if plan.splits == 1 {
            return self.run(Job { client, gemm, plan, bias, out });
        }
        let parts = output(client, &[&[plan.splits], out.shape()].concat(), Dtype::F32);
        self.run(Job { client, gemm, plan, bias: None, out: as_matrices(&parts, gemm) });
        reduce::sum_into(client, &parts, gemm.tree.map(|tree| tree.nodes), bias, &out);
    }

    fn plan(self, client: &Client, gemm: &Gemm) -> Result<Plan, Error> {
        let is_empty = gemm.k() == 0 || gemm.out_shape.num_elements() == 0;
        applies_if(self == Self::PLAIN || self == Self::F32 || !is_empty, "an empty dimension")?;
        applies_if((self == Self::F32) == (gemm.dtype() == Dtype::F32), "the operands' type")?;
        applies_if(gemm.tree.is_none() || gemm.scales.is_none(), "FP8 cannot follow a tree")?;
        let capacity: Capacity = match self.0 {
            Family::Hopper(tiling) => tiling.capacity(client, gemm)?,
            Family::Mma(tiling) => tiling.capacity(client, gemm)?,
            Family::Cmma => cmma::capacity(client, gemm)?,
            Family::OnF16(_) => on_f16::applies(client, gemm).map(|()| plain::capacity(client))?,
            Family::Plain => plain::capacity(client),
            Family::Single => single::capacity(client),
        };
        Ok(Plan::new(client, gemm, capacity))
    }

    fn run(self, job: Job) {
        match self.0 {
            Family::Hopper(tiling) => hopper::launch(job, tiling),
            Family::Mma(tiling) => mma::launch(job, tiling),
            Family::Cmma => cmma::launch(job),
            Family::OnF16(_) => unreachable!("it launches another kernel, which has its own plan"),
            Family::Plain => plain::launch(job),
            Family::Single => single::launch(job),
        }
    }

    /// The kernel's rate on full tiles, relative to the best of its family.
    fn efficiency(self, gemm: &Gemm) -> f64 {
        match self.0 {
            Family::Hopper(tiling) => tiling.efficiency(gemm),
            Family::Mma(tiling) => tiling.efficiency(),
            Family::Cmma | Family::OnF16(_) | Family::Plain | Family::Single => 1.0,
        }
    }
}

impl Gemm {
    /// For another library to multiply: `[B, M, K]` and `[B, K, N]`.
    pub fn strided_operands(&self) -> Result<[View; 2], Error> {
        applies_if(self.tree.is_none(), "it cannot follow a tree")?;
        applies_if(self.out_strides.is_none(), "it is part of a convolution")?;
        applies_if(self.scales.is_none(), "no FP8 form")?;
        applies_if(self.batch_rank() <= 1 && self.summed_rank == 0, "an irregular batch")?;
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

impl std::fmt::Display for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&match self.0 {
            Family::Hopper(tiling) => format!("wgmma-{tiling}"),
            Family::Mma(tiling) => format!("mma-{tiling}"),
            Family::Cmma | Family::OnF16(_) | Family::Plain | Family::Single => {
                self.family().into()
            }
        })
    }
}

impl std::str::FromStr for Kernel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::all().find(|kernel| kernel.to_string() == name).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(|kernel| kernel.to_string()).collect();
            Error::Invalid(format!("no kernel is named {name:?}: choose from {}", names.join(", ")))
        })
    }
}

/// Rows are dense where they can be, as reshaping padded rows copies them. Where the device has
/// copy engines, they also start at the 16-byte boundaries that those need.
pub(crate) fn output(client: &Client, shape: &[usize], dtype: Dtype) -> View {
    let multiple = if client.properties().features.copy_async { ALIGNMENT } else { 1 };
    View::empty_with_pitch(client, shape, dtype, multiple)
}

fn as_matrices(out: &View, gemm: &Gemm) -> View {
    let (m, n, pitch) = (gemm.m(), gemm.n(), out.strides[out.rank() - 2]);
    View {
        shape: [out.len() / (m * n), m, n].into(),
        strides: [m * pitch, pitch, 1].into(),
        ..out.clone()
    }
}
