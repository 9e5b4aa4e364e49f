//! Runs a random program of Burn operations. Its choices depend on its seed, and never on a value.

use burn::nn::{LayerNormConfig, RotaryEncodingConfig};
use burn::tensor::ops::PadMode;
use burn::tensor::{IndexingUpdateOp, Slice, activation};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// Every half type holds each integer up to this.
const EXACT: f64 = 256.0;
const MOST_ELEMENTS: usize = 1 << 14;

/// What a program read, and a bound on the magnitudes that went into it. A gradient has none.
pub struct Reading {
    pub values: Array,
    pub bound: Option<f64>,
    pub is_exact: bool,
}

#[derive(Clone)]
struct Value {
    tensor: Tensor<3>,
    bound: f64,
    /// Whether it holds the same integers on every device. Only then may a jump depend on it.
    is_exact: bool,
}

impl Value {
    fn map(self, f: impl FnOnce(Tensor<3>) -> Tensor<3>) -> Self {
        Self { tensor: f(self.tensor), ..self }
    }

    fn bounded(self, bound: f64) -> Self {
        Self { bound, is_exact: self.is_exact && bound <= EXACT, ..self }
    }

    /// A function of values from -1 to 1, where none magnifies an error much.
    fn smooth(self, f: impl FnOnce(Tensor<3>) -> Tensor<3>) -> Self {
        Self { tensor: f(self.tensor / self.bound), bound: 3.0, is_exact: false }
    }

    fn join(
        self,
        other: Self,
        bound: f64,
        f: impl FnOnce(Tensor<3>, Tensor<3>) -> Tensor<3>,
    ) -> Self {
        Self {
            tensor: f(self.tensor, other.tensor),
            bound,
            is_exact: self.is_exact && other.is_exact,
        }
        .bounded(bound)
    }
}

pub struct Program {
    choices: StdRng,
    sizes: StdRng,
    device: Device,
    dtype: DType,
    has_products: bool,
    /// Chooses the results that also pass through a product by 1, if any do.
    detours: Option<StdRng>,
    pool: Vec<Value>,
    leaves: Vec<Tensor<3>>,
    readings: Vec<Reading>,
    /// The operations so far, for the message of a failure.
    pub trace: Vec<&'static str>,
}

impl Program {
    /// One `plan` has the same operations at the sizes of any `seed`. Our products take only half types.
    pub fn new([plan, seed]: [u64; 2], device: &Device, dtype: DType, has_products: bool) -> Self {
        let mut choices = StdRng::seed_from_u64(plan);
        let device = device.clone();
        let device =
            if choices.random_ratio(1, 4) { device.gradient_checkpointing() } else { device };
        let (sizes, pool, leaves, readings, trace) =
            (StdRng::seed_from_u64(!seed), vec![], vec![], vec![], vec![]);
        Self {
            choices,
            sizes,
            device,
            dtype,
            has_products,
            detours: None,
            pool,
            leaves,
            readings,
            trace,
        }
    }

    /// Under `mixed`, such products leave results in half cells, and give their operands twins.
    /// They take only values that they cannot round, unless the program has other products too.
    pub fn with_detours(mut self) -> Self {
        Self { detours: Some(StdRng::seed_from_u64(self.choices.random())), ..self }
    }

    fn detour(&mut self, value: Value) -> Value {
        let (way, width) =
            (self.detours.as_mut().map(|ways| ways.random_range(0..4)), value.tensor.dims()[2]);
        // Burn's CPU backend crashes on an empty product.
        if !(value.is_exact || self.has_products) || width > 64 || value.tensor.dims().contains(&0)
        {
            return value;
        }
        let times_one = |x: Tensor<3>| x.matmul(Tensor::<2>::eye(width, &self.device).unsqueeze());
        match way {
            Some(0 | 1) => value.map(times_one),
            Some(2) => {
                self.pool.insert(0, value.clone().map(times_one));
                value
            }
            _ => value,
        }
    }

    /// The values that it reads, and then the gradient of each leaf. `after` sees each result.
    pub fn run(&mut self, mut after: impl FnMut(&Tensor<3>)) -> Vec<Reading> {
        for _ in 0..self.choices.random_range(3..12) {
            let result = match self.choices.random_ratio(1, 8) {
                true => std::thread::scope(|scope| scope.spawn(|| self.step()).join())
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                false => self.step(),
            };
            let result = if result.bound > 4.0 * EXACT { result.smooth(|x| x) } else { result };
            let result = self.detour(result);
            after(&result.tensor);
            if self.choices.random_ratio(1, 8) {
                self.read(result.clone());
            }
            self.pool.push(result);
        }
        let anchor = self.leaf([1; 3]).tensor.sum();
        let loss = self.pool.clone().into_iter().fold(anchor, |loss, value| {
            loss + (self.integers(value.tensor.dims()) * value.tensor).sum() / value.bound
        });
        let gradients = loss.backward();
        std::mem::take(&mut self.pool).into_iter().for_each(|value| self.read(value));
        for leaf in &self.leaves {
            let values =
                leaf.grad(&gradients).map_or_else(|| Array::full(&leaf.dims(), 0.0), download);
            self.readings.push(Reading { values, bound: None, is_exact: false });
        }
        std::mem::take(&mut self.readings)
    }

    fn read(&mut self, Value { tensor, bound, is_exact }: Value) {
        self.readings.push(Reading { values: download(tensor), bound: Some(bound), is_exact });
    }

    fn integers(&mut self, shape: [usize; 3]) -> Tensor<3> {
        upload(&Array::integers(&shape, self.sizes.random(), -3..4), self.dtype, &self.device)
    }

    fn indices<const D: usize>(&mut self, shape: [usize; D], end: usize) -> Tensor<D, Int> {
        indices(&Array::integers(&shape, self.sizes.random(), 0..end as i32), &self.device)
    }

    fn leaf(&mut self, shape: [usize; 3]) -> Value {
        let tensor = self.integers(shape).require_grad();
        self.leaves.push(tensor.clone());
        self.detour(Value { tensor, bound: 3.0, is_exact: true })
    }

    fn size(&mut self) -> usize {
        match self.choices.random_range(0..24) {
            0 => 0,
            1..5 => 1,
            5..12 => 8 * self.sizes.random_range(1..3),
            _ => 2 * self.sizes.random_range(1..5) + 1,
        }
    }

    /// An earlier value, which this may be the last use of, or a new one.
    fn operand(&mut self) -> Value {
        let (age, is_last) =
            (*[1, 1, 1, 2, 4].choose(&mut self.choices).unwrap(), self.choices.random_ratio(5, 8));
        match self.pool.len().checked_sub(age) {
            Some(index) if is_last => self.pool.remove(index),
            Some(index) => self.pool[index].clone(),
            None => {
                let shape = [(); 3].map(|()| self.size());
                self.leaf(shape)
            }
        }
    }

    /// An operand of this shape. It may keep dimensions of size 1 if it `broadcasts`.
    fn fitted(&mut self, shape: [usize; 3], broadcasts: bool) -> Value {
        let mut value = self.operand();
        for (dim, size) in shape.into_iter().enumerate() {
            let (own, is_broadcast) =
                (value.tensor.dims()[dim], self.choices.random_ratio(1, 4) && broadcasts);
            let size = if is_broadcast { 1 } else { size };
            value = match own {
                _ if own == size => value,
                0 => return self.leaf(shape),
                _ if size == 0
                    || value.tensor.shape().num_elements() * size.div_ceil(own) > MOST_ELEMENTS =>
                {
                    return self.leaf(shape);
                }
                _ if own > size => value.map(|x| x.narrow(dim, own - size, size)),
                _ => value.map(|x| x.repeat_dim(dim, size.div_ceil(own)).narrow(dim, 0, size)),
            };
        }
        value
    }

    fn pick(&mut self, names: &[&'static str]) -> &'static str {
        let name = *names.choose(&mut self.choices).unwrap();
        self.trace.push(name);
        name
    }

    fn step(&mut self) -> Value {
        let (x, dim, family) =
            (self.operand(), self.choices.random_range(0..3), self.choices.random_range(0..10));
        let len = x.tensor.shape().num_elements();
        match family {
            0..2 => self.arithmetic(x),
            2 => self.function(x),
            _ if len == 0 => self.of_nothing(x, dim),
            3..5 => self.view(x, dim),
            5 if len < MOST_ELEMENTS / 4 => self.assembly(x, dim),
            7..9 if x.is_exact => self.jump(x, dim),
            9 => self.kernel(x, dim),
            _ => self.reduction(x, dim),
        }
    }

    fn arithmetic(&mut self, x: Value) -> Value {
        let y = self.fitted(x.tensor.dims(), true);
        let (sum, product) = (x.bound + y.bound, x.bound * y.bound);
        match self.pick(&[
            "add",
            "sub",
            "mul",
            "div",
            "reversed sub",
            "square",
            "affine",
            "constant",
        ]) {
            "add" => x.join(y, sum, |x, y| x + y),
            "sub" => x.join(y, sum, |x, y| x - y),
            "reversed sub" => x.join(y, sum, |x, y| y - x),
            "mul" => x.join(y, product, |x, y| x * y),
            "div" => x.clone().join(y.smooth(|y| y + 2.0), x.bound, |x, y| x / y),
            "square" => x.clone().join(x.clone(), x.bound * x.bound, |x, y| x * y),
            "affine" => x.clone().map(|x| 1.0 - x * 2.0).bounded(2.0 * x.bound + 1.0),
            _ => x.clone().map(|x| x.full_like(2.0) + x).bounded(x.bound + 2.0),
        }
    }

    fn function(&mut self, x: Value) -> Value {
        let dtype = self.dtype;
        match self.pick(&[
            "exp", "log", "sqrt", "tanh", "sin", "erf", "power", "gelu", "sigmoid", "cast",
            "detach",
        ]) {
            "exp" => x.smooth(Tensor::exp),
            "log" => x.smooth(|x| (x + 2.0).log()),
            "sqrt" => x.smooth(|x| (x + 2.0).sqrt()),
            "tanh" => x.smooth(Tensor::tanh),
            "sin" => x.smooth(Tensor::sin),
            "erf" => x.smooth(Tensor::erf),
            "power" => x.smooth(|x| (x + 2.0).powf_scalar(-1.5)),
            "gelu" => x.smooth(activation::gelu),
            "sigmoid" => x.smooth(activation::sigmoid),
            "cast" => x.map(|x| x.cast(DType::F32).neg().cast(dtype)),
            _ => x.map(Tensor::detach),
        }
    }

    fn of_nothing(&mut self, x: Value, dim: usize) -> Value {
        match self.pick(&["empty sum", "empty swap", "empty cat"]) {
            "empty sum" => x.map(|x| x.sum_dim(dim)),
            "empty swap" => x.map(|x| x.swap_dims(dim, 2)),
            _ => {
                let mut shape = x.tensor.dims();
                shape[dim] = 3;
                let y = self.fitted(shape, false);
                y.clone().join(x, y.bound, |y, x| Tensor::cat(vec![x, y], dim))
            }
        }
    }

    /// A range along `dim`, with a step, and the shape that it takes.
    fn slices(&mut self, mut shape: [usize; 3], dim: usize) -> ([Slice; 3], [usize; 3]) {
        let (mut slices, start) = ([Slice::full(); 3], self.sizes.random_range(0..shape[dim]));
        let end = self.sizes.random_range(start..shape[dim]) + 1;
        slices[dim] = Slice::new(
            start as isize,
            Some(end as isize),
            *[1, 1, 1, 2, -1, -3].choose(&mut self.choices).unwrap(),
        );
        shape[dim] = slices[dim].output_size(shape[dim]);
        (slices, shape)
    }

    fn view(&mut self, x: Value, dim: usize) -> Value {
        let (mut shape, mut axes) = (x.tensor.dims(), [0, 1, 2]);
        axes.shuffle(&mut self.choices);
        match self.pick(&["permute", "flip", "slice", "reshape", "merge", "expand", "unfold"]) {
            "permute" => x.map(|x| x.permute(axes)),
            "flip" => x.map(|x| x.flip([dim])),
            "slice" => x.map(|x| x.slice(self.slices(shape, dim).0)),
            "reshape" => x.map(|x| x.reshape(axes.map(|axis| shape[axis]))),
            "merge" => x.map(|x| x.flatten::<2>(dim / 2, dim / 2 + 1).unsqueeze_dim(axes[0])),
            "expand" => x.map(|x| x.narrow(dim, 0, 1).expand(shape)),
            _ => {
                shape[dim] = shape[dim].min(2);
                x.map(|x| x.unfold::<4, _>(dim, shape[dim], 2).flatten(2, 3))
            }
        }
    }

    fn assembly(&mut self, x: Value, dim: usize) -> Value {
        let (shape, mut padding) = (x.tensor.dims(), [(0, 0); 3]);
        padding[dim] = (shape[dim] / 2, (shape[dim] - 1).min(1));
        let (slices, part) = self.slices(shape, dim);
        match self.pick(&[
            "cat",
            "long cat",
            "slice_assign",
            "slice_fill",
            "pad",
            "reflect",
            "edge",
        ]) {
            "long cat" => x.map(|x| {
                Tensor::cat(
                    [1.0, -1.0]
                        .repeat(3)
                        .into_iter()
                        .map(|sign| x.clone().slice(slices) * sign)
                        .collect(),
                    dim,
                )
            }),
            "slice_fill" => x.map(|x| x.slice_fill(slices, 1.0)),
            "pad" => x.map(|x| x.pad(padding, PadMode::Constant(1.0))),
            "reflect" => x.map(|x| x.pad(padding, PadMode::Reflect)),
            "edge" => x.map(|x| x.pad(padding, PadMode::Edge)),
            name => {
                let y = self.fitted(part, false);
                let bound = x.bound.max(y.bound);
                x.join(y, bound, |x, y| {
                    if name == "cat" {
                        Tensor::cat(vec![y, x], dim)
                    } else {
                        x.slice_assign(slices, y)
                    }
                })
            }
        }
    }

    fn reduction(&mut self, x: Value, dim: usize) -> Value {
        let (shape, bound) = (x.tensor.dims(), x.bound);
        let (along, all) = (shape[dim] as f64, shape.iter().product::<usize>() as f64);
        match self.pick(&["sum_dim", "sum", "mean_dim", "cumsum", "max", "min"]) {
            "sum_dim" => x.map(|x| x.sum_dim(dim)).bounded(bound * along),
            "sum" => x.smooth(|x| x.sum().unsqueeze() / all.sqrt()).bounded(all.sqrt()),
            "mean_dim" => x.smooth(|x| x.mean_dim(dim)),
            "cumsum" => x.map(|x| x.cumsum(dim)).bounded(bound * along),
            // Which of two near values takes the gradient is a jump.
            "max" => x.map(|x| x.detach().max_dim(dim)),
            _ => x.map(|x| x.detach().min().unsqueeze()),
        }
    }

    fn jump(&mut self, x: Value, dim: usize) -> Value {
        let (dtype, shape, bound) = (self.dtype, x.tensor.dims(), x.bound);
        let float = move |x: Tensor<3, Int>| x.float().cast(dtype);
        match self.pick(&[
            "relu",
            "abs",
            "clamp",
            "mask_fill",
            "mask_where",
            "max_dim",
            "argmin",
            "topk",
            "any",
            "all",
            "integers",
            "remainder",
            "triu",
        ]) {
            "relu" => x.map(activation::relu),
            "abs" => x.map(Tensor::abs),
            "clamp" => x.map(|x| x.clamp(-1.5, 1.5) * 2.0).bounded(3.0),
            "mask_fill" => x.map(|x| {
                x.clone().mask_fill(x.clone().lower_elem(0).bool_or(x.equal_elem(2)), 1.0)
            }),
            "max_dim" => x.map(|x| x.max_dim(dim)),
            "argmin" => x.map(|x| float(x.argmin(dim))).bounded(shape[dim] as f64),
            "topk" => x.map(|x| x.detach().topk(shape[dim].min(3), dim)),
            "any" => x.map(|x| float(x.greater_elem(1).any_dim(dim).int())),
            "all" => x.map(|x| float(x.all_dim(dim).bool_not().int())),
            "integers" => x
                .map(|x| {
                    float(
                        (x.int() * 3 + 1).sum_dim(dim).remainder_scalar(7).bitwise_xor_scalar(1)
                            / 2,
                    )
                })
                .bounded(4.0),
            "remainder" => {
                x.map(|x| (x.detach() / 2.0).floor().remainder_scalar(-4.0)).bounded(4.0)
            }
            "triu" => x.map(|x| x.triu(1)),
            _ => {
                let y = self.fitted(shape, false);
                let bound = bound.max(y.bound);
                x.join(y, bound, |x, y| x.clone().mask_where(x.greater_equal_elem(1), y))
            }
        }
    }

    /// Operations that need their operands stored.
    fn kernel(&mut self, x: Value, dim: usize) -> Value {
        let (shape, bound) = (x.tensor.dims(), x.bound);
        match self.pick(&[
            "softmax",
            "select",
            "gather",
            "select_assign",
            "sort",
            "integer select",
            "matmul",
            "norm",
            "rotary",
        ]) {
            // A large epsilon keeps it from magnifying errors.
            "norm" => {
                let norm = LayerNormConfig::new(shape[2]).with_epsilon(1.0).init(&self.device);
                x.smooth(|x| norm.forward(x))
            }
            "rotary" if shape[2].is_multiple_of(2) => {
                let rotary = RotaryEncodingConfig::new(shape[1], shape[2]).init(&self.device);
                x.smooth(|x| rotary.forward(x))
            }
            "select" => x.map(|x| x.select(dim, self.indices([3], shape[dim]))),
            "gather" => x.map(|x| x.gather(dim, self.indices(shape, shape[dim]))),
            "select_assign" => {
                let (y, places) =
                    (self.fitted(shape, false), self.indices([shape[dim]], shape[dim]));
                let bound = bound + y.bound * shape[dim] as f64;
                x.join(y, bound, |x, y| x.select_assign(dim, places, y, IndexingUpdateOp::Add))
            }
            "sort" => x.map(|x| x.detach().sort(dim)),
            "integer select" if x.is_exact => {
                let (places, dtype) = (self.indices([2], shape[dim]), self.dtype);
                x.map(|x| x.int().select(dim, places).float().cast(dtype))
            }
            "matmul" if self.has_products => {
                let y = self.fitted([1, shape[2], 5], false);
                let bound = bound * y.bound * shape[2] as f64;
                x.smooth(|x| x).join(
                    y.smooth(|y| y),
                    bound.min(9.0 * shape[2] as f64),
                    Tensor::matmul,
                )
            }
            _ => x.smooth(|x| activation::softmax(x, dim)),
        }
    }
}
