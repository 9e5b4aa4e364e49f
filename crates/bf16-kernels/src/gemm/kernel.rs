//! The GEMM kernels by name, and the rules that choose among them.

use cubecl::prelude::*;

use super::launch::Job;
use super::schedule::{Capacity, Plan};
use super::{Gemm, cmma, hopper, mma, on_f16, plain, single};
use crate::error::applies_if;
use crate::{Dtype, Error};

/// One way to compute a [`Gemm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel(pub(super) Family);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Family {
    Hopper(hopper::Tiling),
    Mma(mma::Tiling),
    Cmma,
    OnF16(on_f16::Mode),
    Plain,
    Single,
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
        plans.sort_by(|a, b| a.1.cost.total_cmp(&b.1.cost));
        let close = plans.iter().take_while(|(_, plan)| plan.cost <= plans[0].1.cost * MARGIN);
        // Forms of one tile leave the same last wave, which is where the estimates err most.
        let is_like_first = |(_, plan): &&(Self, Plan)| plan.cols() == plans[0].1.cols();
        let are_alike = close.clone().take(MOST).all(|entry| is_like_first(&entry));
        let other = close.clone().find(|entry| are_alike && !is_like_first(entry));
        close.take(MOST).chain(other).map(|&(kernel, _)| kernel).collect()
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

    /// Whether it is one of the few of its family that between them suit any size.
    #[doc(hidden)]
    pub fn is_staple(self) -> bool {
        match self.0 {
            Family::Hopper(tiling) => hopper::STAPLES.contains(&tiling),
            Family::Mma(tiling) => mma::STAPLES.contains(&tiling),
            Family::Cmma | Family::OnF16(_) | Family::Plain | Family::Single => true,
        }
    }

    /// Whether it may round an operand, and so cannot stand in for another kernel.
    pub fn rounds_operands(self) -> bool {
        matches!(self.0, Family::OnF16(mode) if mode != on_f16::Mode::Exact)
    }

    /// Whether its sums need all of K in one dimension of a stored operand.
    pub(super) fn needs_dense_depth(self, gemm: &Gemm) -> bool {
        match self.0 {
            Family::OnF16(_) => gemm.summed_rank > 0 || gemm.unfolded.is_some(),
            _ => gemm.summed_rank > 0 && gemm.walked_tree.is_some(),
        }
    }

    /// Whether it needs a second term copied next to the first.
    pub(super) fn joins_terms(self, gemm: &Gemm) -> bool {
        gemm.second_term.is_some()
            && !(matches!(self.0, Family::Hopper(_)) && gemm.has_alike_terms())
    }

    /// Whether the kernel can compute `gemm` on this device, or why not.
    pub fn applies(self, client: &Client, gemm: &Gemm) -> Result<(), Error> {
        self.plan(client, gemm).map(drop)
    }

    /// How many operands the kernel must copy before it can read them.
    pub fn repacks(self, gemm: &Gemm) -> usize {
        let own = match self.0 {
            _ if self.needs_dense_depth(gemm) || self.joins_terms(gemm) => 2,
            Family::Hopper(_) | Family::Mma(_) => gemm.aligned().iter().filter(|&&ok| !ok).count(),
            Family::Cmma | Family::OnF16(_) | Family::Plain | Family::Single => 0,
        };
        own + gemm.groups.as_ref().map_or(0, |groups| groups.repacks)
    }

    pub(super) fn plan(self, client: &Client, gemm: &Gemm) -> Result<Plan, Error> {
        let is_empty = gemm.k() == 0 || gemm.out_shape.num_elements() == 0;
        applies_if(self == Self::PLAIN || self == Self::F32 || !is_empty, "an empty dimension")?;
        applies_if((self == Self::F32) == (gemm.dtype() == Dtype::F32), "the operands' type")?;
        applies_if(gemm.tree.is_none() || gemm.scales.is_none(), "FP8 cannot follow a tree")?;
        let takes_groups = match self.0 {
            Family::Plain | Family::Single => true,
            Family::OnF16(_) => gemm.groups.is_none(),
            _ => gemm.has_groups_of_lines(),
        };
        applies_if(takes_groups, "no grouped form")?;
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

    pub(super) fn run(self, job: Job) {
        match self.0 {
            Family::Hopper(tiling) => hopper::launch(job, tiling),
            Family::Mma(tiling) => mma::launch(job, tiling),
            Family::Cmma => cmma::launch(job),
            Family::OnF16(_) => unreachable!("it launches another kernel, which has its own plan"),
            Family::Plain => plain::launch(job),
            Family::Single => single::launch(job),
        }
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
