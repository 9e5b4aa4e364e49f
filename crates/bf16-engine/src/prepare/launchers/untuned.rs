//! Launches the operations whose products the rules choose a kernel for: groups, whose sizes only
//! the device knows, and the time steps of recurrent layers.

use bf16_autotune::gemm::Field;
use bf16_kernels::gemm::{Gemm, Kernel};
use bf16_kernels::index::Fault;
use bf16_kernels::recurrent::{Inputs, Recurrence};
use bf16_kernels::{Dtype, Error, View};

use super::Launcher;
use crate::op::Role;

impl Launcher<'_> {
    pub(super) fn grouped_product(
        &mut self,
        transposed: [bool; 2],
        dtype: Dtype,
        field: Field,
        fault: &Fault,
    ) -> Result<View, Error> {
        let [lhs, rhs] = [Role::Lhs, Role::Rhs].map(|role| self.float(role));
        let (ends, fault) = (self.indices(), fault.clone());
        let gemm = match transposed {
            [true, _] => Gemm::summed_by_group(self.client, [lhs, rhs], ends, fault)?,
            [false, true] => Gemm::grouped(self.client, [lhs, rhs.transposed()], ends, fault)?,
            [false, false] => Gemm::grouped(self.client, [lhs, rhs], ends, fault)?,
        };
        let gemm = if dtype == Dtype::F32 { gemm.with_f32_output() } else { gemm };
        self.by_the_rules(&gemm, field).launch(self.client, &gemm)
    }

    pub(super) fn recurrent(
        &mut self,
        recurrence: Recurrence,
        field: Field,
        outputs: (Dtype, bool),
    ) -> Result<Vec<View>, Error> {
        let inputs = Inputs {
            projected: self.float(Role::Input),
            weights: self.float(Role::Weights),
            bias: self.optional(Role::Bias),
            state: [Role::State; 2].map(|role| self.float(role)),
        };
        recurrence
            .forward(self.client, &inputs, outputs, &mut |gemm| Ok(self.by_the_rules(gemm, field)))
    }

    pub(super) fn recurrent_backward(
        &mut self,
        recurrence: Recurrence,
        field: Field,
    ) -> Result<Vec<View>, Error> {
        let kept: Vec<_> = std::iter::from_fn(|| self.optional(Role::State)).collect();
        let gradients = [Role::Gradient; 2].map(|role| self.float(role));
        let (client, weights) = (self.client, self.float(Role::Weights));
        let choose = &mut |gemm: &Gemm| Ok(self.by_the_rules(gemm, field));
        recurrence.backward(client, (&weights, &kept), &gradients, choose)
    }

    /// A forced kernel that has no form for `gemm` gives way to one that has. The report names it.
    fn by_the_rules(&mut self, gemm: &Gemm, field: Field) -> Kernel {
        let first = |field: Field| {
            let exact = field.kernels().filter(|kernel| !kernel.rounds_operands());
            Kernel::shortlist_among(exact, self.client, gemm).into_iter().next()
        };
        let kernel = first(field).or_else(|| first(Field::default())).unwrap_or(Kernel::F32);
        self.notes.gemm_kernels.push(kernel.to_string().into());
        self.notes.repacks += kernel.repacks(gemm);
        kernel
    }
}
