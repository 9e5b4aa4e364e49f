//! The values that a captured step takes and gives: tensors, alone or in the usual containers.

use burn::backend::{
    BackendTensor, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind, TensorMetadata,
};
use burn::tensor::Tensor;
use burn::tensor::kind::Basic;

use self::sealed::Parted;
use crate::autodiff::{constant, integers};
use crate::types::{Raw, Spec};

/// A batch or an output of a [`CapturedStep`](crate::CapturedStep): a tensor of any kind, or a tuple,
/// array, `Vec` or `Option` of such values.
pub trait StepTensors: Parted {}

impl<T: Parted> StepTensors for T {}

type Tensors<'a> = &'a mut dyn Iterator<Item = DispatchTensor>;

pub(super) mod sealed {
    use super::{DispatchTensor, Tensors};

    pub trait Parted: Sized {
        /// What is left without the tensors.
        type Form: Clone + PartialEq + Send + Sync;

        fn part(self, tensors: &mut Vec<DispatchTensor>) -> Self::Form;

        fn join(form: &Self::Form, tensors: Tensors) -> Self;

        fn parted(self) -> (Self::Form, Vec<DispatchTensor>) {
            let mut tensors = Vec::new();
            (self.part(&mut tensors), tensors)
        }
    }
}

impl<const D: usize, K: Basic> Parted for Tensor<D, K> {
    type Form = ();

    fn part(self, tensors: &mut Vec<DispatchTensor>) {
        tensors.push(self.into_dispatch());
    }

    fn join((): &(), tensors: Tensors) -> Self {
        Self::from_dispatch(tensors.next().expect("it has as many as were parted"))
    }
}

impl<T: Parted> Parted for Vec<T> {
    type Form = Vec<T::Form>;

    fn part(self, tensors: &mut Vec<DispatchTensor>) -> Self::Form {
        self.into_iter().map(|item| item.part(tensors)).collect()
    }

    fn join(form: &Self::Form, tensors: Tensors) -> Self {
        form.iter().map(|form| T::join(form, tensors)).collect()
    }
}

impl<T: Parted, const N: usize> Parted for [T; N] {
    type Form = [T::Form; N];

    fn part(self, tensors: &mut Vec<DispatchTensor>) -> Self::Form {
        self.map(|item| item.part(tensors))
    }

    fn join(form: &Self::Form, tensors: Tensors) -> Self {
        form.each_ref().map(|form| T::join(form, tensors))
    }
}

impl<T: Parted> Parted for Option<T> {
    type Form = Option<T::Form>;

    fn part(self, tensors: &mut Vec<DispatchTensor>) -> Self::Form {
        self.map(|item| item.part(tensors))
    }

    fn join(form: &Self::Form, tensors: Tensors) -> Self {
        form.as_ref().map(|form| T::join(form, tensors))
    }
}

macro_rules! tuples {
    ($(($($item:ident $place:tt),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit, reason = "the first has no items")]
        impl<$($item: Parted),*> Parted for ($($item,)*) {
            type Form = ($($item::Form,)*);

            fn part(self, tensors: &mut Vec<DispatchTensor>) -> Self::Form {
                ($(self.$place.part(tensors),)*)
            }

            fn join(form: &Self::Form, tensors: Tensors) -> Self {
                ($($item::join(&form.$place, tensors),)*)
            }
        }
    )*};
}
tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

/// All about a tensor but its elements.
#[derive(Clone, PartialEq)]
#[cfg_attr(not(feature = "fusion"), allow(dead_code, reason = "nothing is recorded"))]
pub(super) struct Kind(Spec, DispatchAutodiffContext);

#[cfg_attr(not(feature = "fusion"), allow(dead_code, reason = "nothing is recorded"))]
impl Kind {
    pub(super) fn of(tensor: &DispatchTensor) -> Self {
        Self((tensor.shape(), tensor.dtype()), tensor.autodiff)
    }

    pub(super) fn spec(&self) -> Spec {
        self.0.clone()
    }

    /// A tensor of this kind that has no gradient.
    pub(super) fn holding(&self, elements: Raw) -> DispatchTensor {
        let Self((_, dtype), autodiff) = *self;
        match dtype {
            _ if dtype.is_float() => constant(elements, autodiff),
            _ if dtype.is_bool() => DispatchTensor {
                kind: DispatchTensorKind::Cube(BackendTensor::Bool(elements)),
                autodiff,
            },
            _ => integers(elements, autodiff),
        }
    }
}
