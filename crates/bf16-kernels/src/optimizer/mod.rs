//! Adam, AdamW and SGD as one in-place kernel, with f32 state on weights of any type.

mod batch;
mod squares;
mod step;

use cubecl::prelude::*;

#[doc(hidden)]
pub use self::batch::{MOST_PARAMETERS, layout};
pub use self::squares::sum_of_squares;
#[doc(hidden)]
pub use self::step::Form;
use crate::error::require;
use crate::{Dtype, Error, View};

/// The arithmetic of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// Its moments are the first, the second and, with `amsgrad`, the largest second so far.
    Adam {
        /// The share of the first moment that a step keeps.
        beta_1: f32,
        /// The share of the second moment that a step keeps.
        beta_2: f32,
        /// Added to the second moment's root.
        epsilon: f32,
        /// Divides by the largest second moment so far.
        amsgrad: bool,
        /// AdamW's decoupled decay: each step takes `rate * decay` of the weight.
        decay: f32,
        /// Decays only the weights whose sign agrees with their first moment's.
        cautious: bool,
    },
    /// Its one moment is the velocity.
    Momentum {
        /// The share of the velocity that a step keeps.
        factor: f32,
        /// The share of the gradient that the velocity leaves out.
        dampening: f32,
        /// Steps along the gradient plus `factor` times the velocity.
        nesterov: bool,
    },
    /// Plain gradient descent, which has no moments.
    Descent,
}

impl Rule {
    /// How many f32 tensors it keeps for each weight.
    pub fn moments(self) -> usize {
        match self {
            Self::Adam { amsgrad, .. } => 2 + usize::from(amsgrad),
            Self::Momentum { .. } => 1,
            Self::Descent => 0,
        }
    }
}

/// A limit on the gradient, applied first.
#[derive(Clone, Debug)]
pub enum Clip {
    /// On each element's magnitude.
    Value(f32),
    /// On the norm, given with the f32 sum of the gradient's squares.
    Norm(f32, View),
}

/// One step on one tensor of weights.
#[derive(Clone, Debug)]
pub struct Step {
    /// The arithmetic.
    pub rule: Rule,
    /// The learning rate.
    pub rate: f32,
    /// Counts steps from 1.
    pub time: u64,
    /// The share of each weight that is added to its gradient.
    pub penalty: f32,
    /// The limit on the gradient, if any.
    pub clip: Option<Clip>,
}

/// What a step updates.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// What the model computes with.
    pub weights: View,
    /// The same in f32. An element that no longer rounds to its weight is replaced by it. Half
    /// weights with no master are rounded stochastically.
    pub master: Option<View>,
    /// As many as [`Rule::moments`], in f32, and zero before the first step.
    pub moments: Vec<View>,
}

impl Step {
    /// Updates `parameter` in place, after copying any of its tensors that something else holds, or
    /// that is not row-major. The rows of half weights, and of their state, may come back padded.
    pub fn launch(
        &self,
        client: &Client,
        parameter: Parameter,
        gradient: &View,
    ) -> Result<Parameter, Error> {
        self.check(&parameter, gradient)?;
        let (limit, squares) = match &self.clip {
            Some(Clip::Norm(limit, squares)) => (*limit, Some(squares)),
            Some(Clip::Value(limit)) => (*limit, None),
            None => (f32::INFINITY, None),
        };
        let (form, parameters) =
            (self.form(squares.is_some()), vec![(parameter, gradient.clone())]);
        Ok(form.launch(client, &self.words(limit), parameters, (None, squares)).remove(0))
    }

    /// Its kernel, for a launch on many parameters. It ignores [`Step::clip`].
    #[doc(hidden)]
    pub fn form(&self, clips_norm: bool) -> Form {
        let variant = matches!(
            self.rule,
            Rule::Adam { cautious: true, .. } | Rule::Momentum { nesterov: true, .. }
        );
        Form { moments: self.rule.moments(), variant, clips_norm, twin: None }
    }

    /// The numbers of such a launch, which clips at `limit`.
    #[doc(hidden)]
    pub fn words(&self, limit: f32) -> [u32; 12] {
        let correction = |beta: f32| (1.0 / (1.0 - f64::from(beta).powf(self.time as f64))) as f32;
        let (first, second, corrections, epsilon, decay) = match self.rule {
            Rule::Adam { beta_1, beta_2, epsilon, decay, .. } => (
                (beta_1, 1.0 - beta_1),
                (beta_2, 1.0 - beta_2),
                (correction(beta_1), correction(beta_2)),
                epsilon,
                decay,
            ),
            // The first velocity is the gradient itself.
            Rule::Momentum { factor, dampening, .. } => (
                (factor, if self.time == 1 { 1.0 } else { 1.0 - dampening }),
                (0.0, 0.0),
                (1.0, 1.0),
                0.0,
                0.0,
            ),
            Rule::Descent => Default::default(),
        };
        let (rate, penalty, seed) = (self.rate, self.penalty, f32::from_bits(self.time as u32));
        let ((a, b), (c, d), (e, f)) = (first, second, corrections);
        [rate, penalty, limit, a, b, c, d, e, f, epsilon, decay, seed].map(f32::to_bits)
    }

    fn check(
        &self,
        Parameter { weights, master, moments }: &Parameter,
        gradient: &View,
    ) -> Result<(), Error> {
        require!(
            weights.shape == gradient.shape,
            "weights of shape {:?} have a gradient of shape {:?}",
            weights.shape(),
            gradient.shape()
        );
        let fits = |view: &View| view.shape == weights.shape && view.dtype == Dtype::F32;
        require!(
            moments.len() == self.rule.moments() && master.iter().chain(moments).all(fits),
            "the step needs {} moments, and they and the master must be f32 of shape {:?}",
            self.rule.moments(),
            weights.shape()
        );
        require!(
            !matches!(&self.clip, Some(Clip::Norm(_, sum)) if sum.dtype != Dtype::F32 || sum.len() != 1),
            "the sum of squares must be one f32"
        );
        require!(self.time > 0, "steps count from 1");
        Ok(())
    }
}
