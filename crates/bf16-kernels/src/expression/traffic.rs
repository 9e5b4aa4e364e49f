//! How much memory an expression reads, by which the engine decides whether to store it.

use super::Affine;
use super::graph::{Graph, Leaf, Role};

impl<B> Graph<B> {
    /// The bytes that computing it reads. A part of a `cat` is read only inside its windows.
    pub fn traffic(&self) -> usize {
        let bytes = |Leaf { at, role }: &Leaf<B>| match *role {
            Role::Load { element, guards, .. } => self.read_of(at, guards) * element.size(),
            _ => 0,
        };
        self.leaves.iter().map(bytes).sum()
    }

    /// How many elements a load reads. It counts a window that a view has spread over several
    /// dimensions only roughly.
    fn read_of(&self, load: &Affine, guards: u64) -> usize {
        let mut count = load.distinct(&self.shape);
        if guards == 0 {
            return count;
        }
        for (dim, &size) in self.shape.iter().enumerate().filter(|(dim, _)| load.strides[*dim] != 0)
        {
            let (mut first, mut last) = (0, size as isize - 1);
            for (bit, Leaf { at, role }) in self.leaves.iter().enumerate() {
                let (&Role::Window { len }, 1) = (role, guards >> bit & 1) else { continue };
                let (step, longest) = (at.strides[dim], at.strides.iter().map(|by| by.abs()).max());
                if step != 0 && Some(step.abs()) == longest {
                    let ends = [0, len as isize - 1].map(|end| (end - at.offset).div_euclid(step));
                    (first, last) =
                        (first.max(ends[0].min(ends[1])), last.min(ends[0].max(ends[1])));
                }
            }
            count = count / size.max(1) * (last + 1 - first).max(0) as usize;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Element, Expr, Scalar};
    use super::*;

    #[test]
    fn nested_cats_read_each_part_once() {
        let part = |buffer: usize, rows| {
            Expr::load(buffer, Element::F32, &[rows, 10], Affine::row_major(&[rows, 10]))
        };
        let cat = |top: Expr<usize>, bottom: Expr<usize>| {
            let (seam, rows) = (top.shape()[0], top.shape()[0] + bottom.shape()[0]);
            let whole = Expr::constant(&[rows, 10], Scalar::float(0.0));
            whole.patched(&[0..seam, 0..10], top).patched(&[seam..rows, 0..10], bottom)
        };
        let whole = cat(cat(part(0, 5), part(1, 1)), part(2, 3));
        assert_eq!(whole.traffic(), 9 * 10 * 4);
        let home = Affine::row_major(&[9, 10]);
        let flipped = whole.viewed(&home, &[9, 10], &Affine::new(80, &[9, 10], [-10, 1]));
        assert_eq!(flipped.unwrap().traffic(), 9 * 10 * 4);
    }
}
