//! Matrix products.

use crate::{Array, Format};

/// `lhs[.., M, K] x rhs[.., K, N]`, with batch dimensions of size 1 broadcast.
pub fn matmul(lhs: &Array, rhs: &Array) -> Array {
    product(lhs, rhs, |row, column| row.iter().zip(column).map(|(a, b)| a * b).sum())
}

/// A model of the mid-split K-tree. It gives the kernels' bits where leaf sums are exact in f32.
#[derive(Clone, Copy, Debug)]
pub struct Tree {
    /// `None` for leaves 32 wide.
    pub max_leaves: Option<usize>,
    pub nodes: Format,
}

impl Tree {
    pub fn matmul(self, lhs: &Array, rhs: &Array) -> Array {
        product(lhs, rhs, |row, column| {
            self.node(row, column, self.max_leaves.unwrap_or(usize::MAX))
        })
    }

    fn node(self, row: &[f64], column: &[f64], leaves: usize) -> f64 {
        let units = row.len().div_ceil(32);
        let sum = if units <= 1 || leaves == 1 {
            row.iter().zip(column).fold(0.0, |sum, (a, b)| sum + a * b)
        } else {
            let (row, column) = (row.split_at(units / 2 * 32), column.split_at(units / 2 * 32));
            self.node(row.0, column.0, leaves / 2) + self.node(row.1, column.1, leaves / 2)
        };
        self.nodes.round(Format::F32.round(sum))
    }
}

fn product(lhs: &Array, rhs: &Array, dot: impl Fn(&[f64], &[f64]) -> f64) -> Array {
    let (rank, columns) = (lhs.shape.len(), rhs.transposed());
    let k = lhs.shape[rank - 1];
    assert_eq!(k, rhs.shape[rank - 2], "the inner dimensions must agree");
    let sizes = lhs.shape.iter().zip(&rhs.shape).map(|(&a, &b)| if a == 1 { b } else { a });
    let mut shape: Vec<_> = sizes.take(rank - 2).collect();
    shape.extend([lhs.shape[rank - 2], rhs.shape[rank - 1]]);

    let mut start = vec![0; rank];
    Array::from_fn(&shape, |position| {
        start[..rank - 1].copy_from_slice(&position[..rank - 1]);
        let row = &lhs.values[lhs.index(&start)..][..k];
        start[rank - 2] = position[rank - 1];
        dot(row, &columns.values[columns.index(&start)..][..k])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplies_and_broadcasts() {
        let lhs = Array::new(&[2, 1, 2], [1, 2, 3, 4]);
        let rhs = Array::new(&[1, 2, 3], [1, 0, 2, 0, 1, 3]);
        assert_eq!(matmul(&lhs, &rhs), Array::new(&[2, 1, 3], [1, 2, 8, 3, 4, 18]));
    }

    #[test]
    fn three_leaves_add_the_last_two_first() {
        let leaves = [1.0, 256.0, -256.0];
        let lhs =
            Array::from_fn(&[1, 96], |at| if at[1] % 32 == 0 { leaves[at[1] / 32] } else { 0.0 });
        let tree = Tree { max_leaves: None, nodes: Format::Bf16 };
        assert_eq!(tree.matmul(&lhs, &Array::full(&[96, 1], 1.0)).values, [1.0]);
    }
}
