//! The launches of attention's two passes.

use bf16_kernels::attention::{Attention, BlockMask, Dropout, Forward, ScoreMod};
use bf16_kernels::expression::Sizes;
use bf16_kernels::{Dtype, Error, View};

use super::Launcher;
use crate::op::{Attend, Role};

impl Launcher<'_> {
    pub(super) fn attention(&mut self, attend: &Attend, words: &[u32]) -> Result<Vec<View>, Error> {
        let problem = self.attention_problem(attend, words);
        self.notes.attention_kernel = Some(attend.engine.name());
        self.notes.repacks = problem.repacks(attend.engine);
        let Forward { output, statistics } = problem.forward(self.client, attend.engine)?;
        Ok(vec![output, statistics])
    }

    pub(super) fn attention_backward(
        &mut self,
        attend: &Attend,
        of_bias: Option<&(Sizes, Dtype)>,
        words: &[u32],
    ) -> Result<Vec<View>, Error> {
        let (problem, gradient) =
            (self.attention_problem(attend, words), self.float(Role::Gradient));
        let forward =
            Forward { output: self.float(Role::Output), statistics: self.float(Role::Statistics) };
        let gradients = problem.empty_gradients(self.client);
        let bias = problem.backward_with_bias(
            self.client,
            attend.engine,
            &forward,
            &gradient,
            &gradients,
            of_bias.map(|(shape, dtype)| (&shape[..], *dtype)),
        )?;
        Ok(gradients.into_iter().chain(bias).collect())
    }

    fn attention_problem(&mut self, attend: &Attend, words: &[u32]) -> Attention {
        let mut problem =
            Attention::new([Role::Query, Role::Key, Role::Value].map(|role| self.float(role)));
        problem.scanned = attend.terms.clone().map(|terms| {
            let mut buffers = self.buffers(Role::Mask);
            let blocks = BlockMask(buffers.pop().expect("the scan comes last"));
            (ScoreMod { terms, buffers, words: words.into() }, blocks)
        });
        problem.dropout =
            self.optional(Role::Seed).map(|seed| Dropout { probability: *attend.dropout, seed });
        problem.scale = attend.scale.map_or(problem.scale, |scale| *scale);
        problem.softcap = attend.softcap.map(|cap| *cap);
        (problem.causal, problem.masked_score, problem.quiet) =
            (attend.is_causal, *attend.masked_score, attend.is_quiet);
        (problem.is_nan_if_blind, problem.splits_keys) =
            (attend.is_nan_if_blind, attend.splits_keys);
        problem.counter = Some(self.tallies.tiles.clone());
        problem
    }
}
