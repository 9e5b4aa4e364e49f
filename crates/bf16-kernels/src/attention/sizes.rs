//! The extents of an attention problem, and their limits.

use super::statistics;
use crate::Error;
use crate::error::{applies_if, require};

/// The largest head dimension, of keys and of values.
pub const WIDEST_HEAD: usize = 256;

/// The extents of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sizes {
    pub(super) batch: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    /// Of the keys and of the values.
    pub(super) dimensions: [usize; 2],
}

impl Sizes {
    /// From the shapes of the three inputs, and of any masks and bias.
    pub fn of([q, k, v]: [&[usize]; 3], per_score: &[&[usize]]) -> Result<Self, Error> {
        require!(
            [q.len(), k.len(), v.len()] == [4; 3]
                && (q[0], q[3], &k[..3]) == (k[0], k[3], &v[..3])
                && (q[1] == k[1] || (k[1] > 0 && q[1].is_multiple_of(k[1]))),
            "expected queries [B, H, Lq, D], keys [B, Hk, Lk, D] and values [B, Hk, Lk, Dv], with \
             H a multiple of Hk, not {q:?}, {k:?} and {v:?}"
        );
        let scores = [q[0], q[1], q[2], k[2]];
        for shape in per_score {
            let fits = shape.len() == 4
                && shape.iter().zip(scores).all(|(&size, all)| size == all || size == 1);
            require!(
                fits,
                "a mask or bias of shape {shape:?} does not broadcast to the scores, {scores:?}"
            );
        }
        let longest = q[2].max(k[2]);
        require!(
            longest <= 1 << 29 && q[0] * q[1] * longest.div_ceil(64) < 1 << 31,
            "lengths are limited to 2^29, and batch x heads x length to 2^37: split the batch"
        );
        applies_if(q[3].max(v[3]) <= WIDEST_HEAD, "a head dimension over 256")?;
        applies_if(q[3] > 0, "a head dimension of 0")?;
        Ok(Self {
            batch: q[0],
            heads: q[1],
            key_heads: k[1],
            queries: q[2],
            keys: k[2],
            dimensions: [q[3], v[3]],
        })
    }

    /// Of the output and of the statistics of a [`Forward`](super::Forward).
    pub fn forward_shapes(&self) -> [[usize; 4]; 2] {
        [
            [self.batch, self.heads, self.queries, self.dimensions[1]],
            statistics::shape(self.batch, self.heads, self.queries),
        ]
    }

    /// `[B, H, Lq, Lk]`.
    #[doc(hidden)]
    pub fn scores(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }

    /// Whether it is decoding, and may gain by splitting its keys.
    #[doc(hidden)]
    pub fn has_few_queries(&self) -> bool {
        self.queries <= 16
    }

    /// Query heads for each key head.
    pub(super) fn group(&self) -> usize {
        self.heads / self.key_heads
    }

    #[doc(hidden)]
    pub fn is_empty(&self) -> bool {
        [self.batch, self.heads, self.queries, self.keys, self.dimensions[1]].contains(&0)
    }
}
