//! Convolutions along any number of axes, on `[batch, channels, axes..]`.

use crate::Array;

/// Output `o` sums the inputs at `o * stride + tap * dilation - padding`.
#[derive(Clone, Debug)]
pub struct Convolution {
    pub groups: usize,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    /// Before the first input.
    pub padding: Vec<usize>,
    /// Of the input, the weights and the output.
    pub shapes: [Vec<usize>; 3],
}

impl Convolution {
    pub fn forward(&self, x: &Array, weights: &Array) -> Array {
        self.sum(2, |[input, weight, _]| x.values[input] * weights.values[weight])
    }

    /// Also the forward pass of the transposed convolution.
    pub fn data_gradient(&self, dy: &Array, weights: &Array) -> Array {
        self.sum(0, |[_, weight, output]| dy.values[output] * weights.values[weight])
    }

    pub fn weights_gradient(&self, x: &Array, dy: &Array) -> Array {
        self.sum(1, |[input, _, output]| x.values[input] * dy.values[output])
    }

    /// Tensor `which` of the three, from the `term` of each input, weight and output that meet.
    fn sum(&self, which: usize, term: impl Fn([usize; 3]) -> f64) -> Array {
        let [x, weights, y] = &self.shapes;
        let [inputs, taps, outputs] =
            [x, weights, y].map(|shape| shape[2..].iter().product::<usize>());
        let (pairs, mut sums) = (self.pairs(), Array::full(&self.shapes[which], 0.0));
        for (image, filter) in (0..x[0]).flat_map(|image| (0..y[1]).map(move |k| (image, k))) {
            let first = image * x[1] + filter / (y[1] / self.groups) * weights[1];
            for channel in 0..weights[1] {
                for &[input, tap, output] in &pairs {
                    let places = [
                        (first + channel) * inputs + input,
                        (filter * weights[1] + channel) * taps + tap,
                        (image * y[1] + filter) * outputs + output,
                    ];
                    sums.values[places[which]] += term(places);
                }
            }
        }
        sums
    }

    /// The input, the tap and the output of each product within one channel.
    fn pairs(&self) -> Vec<[usize; 3]> {
        (0..self.stride.len()).fold(vec![[0; 3]], |outer, axis| {
            let sizes = self.shapes.each_ref().map(|shape| shape[axis + 2]);
            let all = (0..sizes[1]).flat_map(|tap| (0..sizes[2]).map(move |output| (tap, output)));
            let inside = all.filter_map(|(tap, output)| {
                let padded = output * self.stride[axis] + tap * self.dilation[axis];
                let input = padded.checked_sub(self.padding[axis]).filter(|&at| at < sizes[0])?;
                Some([input, tap, output])
            });
            let join = |outer: [usize; 3], own: [usize; 3]| {
                std::array::from_fn(|which| outer[which] * sizes[which] + own[which])
            };
            inside.flat_map(|own| outer.iter().map(move |&outer| join(outer, own))).collect()
        })
    }
}

/// `values` of shape `[channels]`, in a shape that broadcasts over a tensor of `rank`.
pub fn per_channel(values: &Array, rank: usize) -> Array {
    values.reshaped(&[&values.shape[..], &vec![1; rank - 2]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Format;
    use crate::compare::assert_gradient;

    #[test]
    fn a_small_case_by_hand() {
        let shapes = [vec![1, 1, 5], vec![1, 1, 2], vec![1, 1, 3]];
        let convolution =
            Convolution { groups: 1, stride: vec![2], dilation: vec![2], padding: vec![1], shapes };
        let (x, weights) =
            (Array::new(&[1, 1, 5], [1, 2, 3, 4, 5]), Array::new(&[1, 1, 2], [10, 1]));
        assert_eq!(convolution.forward(&x, &weights).values, [2.0, 24.0, 40.0]);
    }

    #[test]
    fn the_gradients_are_those_of_the_forward_pass() {
        let shapes = [vec![2, 4, 5, 4], vec![6, 2, 3, 2], vec![2, 6, 3, 3]];
        let [x, weights, dy] = [0, 1, 2].map(|i| Array::normal(&shapes[i], i as u64, Format::F32));
        let (stride, dilation, padding) = (vec![2, 1], vec![1, 2], vec![1, 0]);
        let convolution = Convolution { groups: 2, stride, dilation, padding, shapes };
        let loss = |x: &Array, w: &Array| (&convolution.forward(x, w) * &dy).values.iter().sum();
        assert_gradient(&x, |x| loss(x, &weights), &convolution.data_gradient(&dy, &weights));
        assert_gradient(&weights, |w| loss(&x, w), &convolution.weights_gradient(&x, &dy));
    }
}
