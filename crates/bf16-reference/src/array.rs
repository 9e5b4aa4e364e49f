use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rand_distr::StandardNormal;

use crate::Format;

/// A dense row-major tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn new(shape: &[usize], values: impl IntoIterator<Item = impl Into<f64>>) -> Self {
        let values: Vec<f64> = values.into_iter().map(Into::into).collect();
        assert_eq!(values.len(), shape.iter().product::<usize>(), "values for {shape:?}");
        Self { shape: shape.to_vec(), values }
    }

    pub fn full(shape: &[usize], value: f64) -> Self {
        Self::from_fn(shape, |_| value)
    }

    /// Calls `element` with each position, in row-major order.
    pub fn from_fn(shape: &[usize], mut element: impl FnMut(&[usize]) -> f64) -> Self {
        let mut position = vec![0; shape.len()];
        let values = (0..shape.iter().product()).map(|_| {
            let value = element(&position);
            for (index, &size) in position.iter_mut().zip(shape).rev() {
                *index = (*index + 1) % size;
                if *index > 0 {
                    break;
                }
            }
            value
        });
        Self::new(shape, values)
    }

    /// Unit-normal values that `format` holds exactly.
    pub fn normal(shape: &[usize], seed: u64, format: Format) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self::from_fn(shape, |_| format.round(random.sample(StandardNormal)))
    }

    /// Whole numbers in `range`.
    pub fn integers(shape: &[usize], seed: u64, range: std::ops::Range<i32>) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self::from_fn(shape, |_| random.random_range(range.clone()).into())
    }

    pub fn to_f32(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }

    /// Where `position` lies in `values`. Dimensions of size 1 are broadcast.
    pub fn index(&self, position: &[usize]) -> usize {
        let position = &position[position.len() - self.shape.len()..];
        let dims = position.iter().zip(&self.shape);
        dims.fold(0, |index, (&at, &size)| index * size + if size == 1 { 0 } else { at })
    }

    pub fn at(&self, position: &[usize]) -> f64 {
        self.values[self.index(position)]
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self::new(&self.shape, self.values.iter().map(|&value| function(value)))
    }

    pub fn rounded(&self, format: Format) -> Self {
        self.map(|value| format.round(value))
    }

    /// Combines each element with its match in `other`, which is broadcast.
    pub fn zip(&self, other: &Self, function: impl Fn(f64, f64) -> f64) -> Self {
        Self::from_fn(&self.shape, |position| function(self.at(position), other.at(position)))
    }

    pub fn reshaped(&self, shape: &[usize]) -> Self {
        Self::new(shape, self.values.iter().copied())
    }

    pub fn swap_dims(&self, a: usize, b: usize) -> Self {
        let mut source = self.shape.clone();
        source.swap(a, b);
        Self::from_fn(&source.clone(), |position| {
            source.copy_from_slice(position);
            source.swap(a, b);
            self.at(&source)
        })
    }

    pub fn transposed(&self) -> Self {
        self.swap_dims(self.shape.len() - 2, self.shape.len() - 1)
    }

    /// The listed positions along `dim`.
    pub fn select(&self, dim: usize, indices: &[usize]) -> Self {
        let mut source = self.shape.clone();
        source[dim] = indices.len();
        Self::from_fn(&source.clone(), |position| {
            source.copy_from_slice(position);
            source[dim] = indices[position[dim]];
            self.at(&source)
        })
    }

    pub fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        self.select(dim, &(start..start + len).collect::<Vec<_>>())
    }

    /// `function` of each row, repeated along it.
    pub fn per_row(&self, function: impl Fn(&[f64]) -> f64) -> Self {
        let width = self.shape[self.shape.len() - 1].max(1);
        Self::new(&self.shape, self.values.chunks(width).flat_map(|row| vec![function(row); width]))
    }

    /// Sums over the dimensions that `shape` lacks or has as 1.
    pub fn summed_to(&self, shape: &[usize]) -> Self {
        let mut sums = Self::full(shape, 0.0);
        Self::from_fn(&self.shape, |position| {
            let index = sums.index(position);
            sums.values[index] += self.at(position);
            0.0
        });
        sums
    }
}

macro_rules! elementwise {
    ($($trait:ident $method:ident),*) => {$(
        /// The right operand is broadcast.
        impl<Rhs: std::borrow::Borrow<Array>> std::ops::$trait<Rhs> for &Array {
            type Output = Array;

            fn $method(self, rhs: Rhs) -> Array {
                self.zip(rhs.borrow(), f64::$method)
            }
        }
    )*};
}
elementwise!(Add add, Sub sub, Mul mul, Div div);
