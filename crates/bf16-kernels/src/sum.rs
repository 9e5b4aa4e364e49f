//! Sums over any dimensions, in f32 and in an order that their sizes fix.

use cubecl::prelude::*;
use cubecl::server::Handle;

use crate::copy::fill;
use crate::error::require;
use crate::expression::{Affine, Binary, Bound, Element, Expr, Fold, Kind, Reduction, Sizes};
use crate::{Dtype, Error, View};

/// A sum whose result keeps the summed dimensions, with size 1.
#[derive(Clone, Debug)]
pub struct Sum {
    dims: Vec<usize>,
    squares: bool,
    divisor: f32,
    dtype: Option<Dtype>,
}

impl Sum {
    /// The sum over `dims`, in the input's type.
    pub fn over(dims: &[usize]) -> Self {
        Self { dims: dims.to_vec(), squares: false, divisor: 1.0, dtype: None }
    }

    /// Squares each term.
    pub fn of_squares(self) -> Self {
        Self { squares: true, ..self }
    }

    /// Divides by `divisor` before the one rounding, as a mean needs.
    pub fn divided_by(self, divisor: f32) -> Self {
        Self { divisor, ..self }
    }

    /// Rounds to `dtype`.
    pub fn into_dtype(self, dtype: Dtype) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Queues the sum of `x`.
    pub fn launch(&self, client: &Client, x: &View) -> Result<View, Error> {
        require!(
            self.dims.iter().all(|&dim| dim < x.rank()),
            "shape {:?} has no dimensions {:?}",
            x.shape(),
            self.dims
        );
        let shape: Vec<_> = (0..x.rank())
            .map(|dim| if self.dims.contains(&dim) { 1 } else { x.shape[dim] })
            .collect();
        let dtype = self.dtype.unwrap_or(x.dtype);
        if x.len() == 0 {
            let out = View::empty(client, &shape, dtype);
            fill(client, &out, 0.0 / self.divisor);
            return Ok(out);
        }

        let (handle, kept, at) = self.reduce(client, x, dtype, None);
        let out = View::laid_out(handle, &kept, &at, dtype).with_rank(shape.len());
        Ok(if at == Affine::row_major(&kept) { out } else { crate::copy(client, &out, dtype) })
    }

    /// Queues the sum of `x`, which has elements, into the vector `out`.
    pub(crate) fn launch_into(&self, client: &Client, x: &View, out: &View) {
        self.reduce(client, x, out.dtype, Some(&out.handle));
    }

    /// The result's buffer, shape and layout.
    fn reduce(
        &self,
        client: &Client,
        x: &View,
        dtype: Dtype,
        out: Option<&Handle>,
    ) -> (Handle, Sizes, Affine) {
        let views = [&x.clone().with_rank(x.rank().max(1))];
        let mut terms = Expr::of_view(&views, 0);
        if self.squares {
            terms = terms.clone().binary(Binary::Mul, &terms).settled();
        }
        let Bound { graph, buffers, words } = terms.bind_views(client, &views);
        let reduction = Reduction {
            graph,
            root: terms.root(),
            kind: Kind::Float,
            fold: Fold::Sum,
            dims: self.dims.iter().fold(0, |dims, dim| dims | 1 << dim),
            divisor: f64::from(self.divisor).to_bits(),
            values: Some(Element::Float(dtype)),
            indices: None,
        };
        // SAFETY: a view's elements lie inside its handle.
        let handle = unsafe { reduction.launch_into(client, &buffers, &words, out) }.remove(0);
        let (kept, at) = reduction.result();
        (handle, kept, at)
    }
}
