//! Which arithmetic a product's kernel does. The device cannot tune, so nothing here is drained.

use bf16_engine::{Order, Product};
use bf16_kernels::Activation;

use super::*;

const GELU: Function = Function::Activation(Activation::Gelu);

impl Recording {
    fn matmul(&mut self, operands: [Operand; 2]) -> Id {
        self.matmul_to(SHAPE, operands)
    }

    fn matmul_to(&mut self, shape: [usize; 2], operands: [Operand; 2]) -> Id {
        let op = Op::Product(Product {
            field: Default::default(),
            in_fp8: false,
            order: Order::Tuned,
            transposed: [false; 2],
            shape: shape[..].into(),
            dtype: Dtype::Bf16,
            column_sums: None,
        });
        let operands = [(Role::Lhs, operands[0]), (Role::Rhs, operands[1])];
        self.make(&shape, HALF, |engine, output| {
            engine.launch("matmul", op, &operands, std::slice::from_ref(output))
        })
    }

    /// The products since the last call, the epilogues among them, and the elementwise launches.
    fn launches(&mut self) -> [u64; 3] {
        let ops = std::mem::take(&mut self.engine.counts().ops);
        ["matmul", "epilogue", "elementwise"].map(|op| ops.get(op).map_or(0, |counts| counts[0]))
    }
}

#[test]
fn an_activation_is_its_products_epilogue_in_both_passes_and_is_not_kept_between_them() {
    let mut list = Recording::new();
    let [x, weights, dy] = [(); 3].map(|()| list.stored());
    let hidden = list.matmul([kept(x), kept(weights)]);
    let activation = list.apply(GELU, &[kept(hidden)]);
    let y = list.matmul([kept(activation), kept(weights)]);
    list.softmax(last(y));
    assert_eq!(list.launches(), [2, 1, 0]);

    list.engine.set_backward(true);
    let of_activation = list.matmul([kept(dy), kept(weights)]);
    let of_weights = list.matmul([last(activation), last(dy)]);
    let backward = Function::ActivationBackward(Activation::Gelu);
    let of_hidden = list.apply(backward, &[last(hidden), last(of_activation)]);
    assert_eq!(list.launches(), [0, 0, 0]);
    list.softmax(last(of_hidden));
    list.softmax(last(of_weights));
    assert_eq!(list.launches(), [2, 1, 0]);
}

#[test]
fn a_result_that_is_read_transposed_is_stored_first() {
    let mut list = Recording::new();
    let [x, other] = [(); 2].map(|()| list.stored());
    let product = list.matmul([kept(x), kept(x)]);
    let swap = ViewOp::Permute([1, 0][..].into());
    let turned =
        list.make(&SHAPE, HALF, |engine, output| engine.view(&swap, last(product), output));
    let sum = list.apply(Function::Binary(Binary::Add), &[kept(other), last(turned)]);
    list.softmax(last(sum));
    assert_eq!(list.launches(), [1, 0, 1]);
}

#[test]
fn a_product_that_nothing_reads_is_launched_once_it_is_dropped_or_has_waited() {
    let mut list = Recording::new();
    let [x, y] = [(); 2].map(|()| list.stored());
    let [dropped, _] = [x, y].map(|x| list.matmul([kept(x), kept(x)]));
    list.engine.free(dropped);
    assert_eq!(list.launches(), [1, 0, 0]);
    (0..12).for_each(|_| assert!(list.softmax(kept(x)) > 0));
    assert_eq!(list.launches(), [1, 0, 0]);
}

#[test]
fn products_of_one_input_are_launched_together_unless_one_has_an_epilogue() {
    let mut list = Recording::new();
    let [x, other, weights] = [(); 3].map(|()| list.stored());
    let [query, _, _] = [(); 3].map(|()| list.matmul([kept(x), kept(weights)]));
    let unrelated = list.matmul([kept(other), kept(weights)]);
    list.softmax(last(query));
    assert_eq!(list.launches(), [3, 0, 0]);
    list.softmax(last(unrelated));
    assert_eq!(list.launches(), [1, 0, 0]);

    let [gate, up] = [(); 2].map(|()| list.matmul([kept(x), kept(weights)]));
    let gated = list.apply(Function::Binary(Binary::Mul), &[last(gate), last(up)]);
    list.softmax(last(gated));
    assert_eq!(list.launches(), [2, 1, 0]);
}

#[test]
fn a_layer_whose_rows_keep_changing_has_the_launches_of_a_large_one() {
    let mut list = Recording::new();
    let [x, weights] = [(); 2].map(|()| list.stored());
    let mut gated = |len: usize| {
        let (part, half) = (list.rows(kept(x), 0, len), SHAPE[1] / 2);
        let both = list.matmul_to([len, SHAPE[1]], [last(part), kept(weights)]);
        let halves = [0, half].map(|first| {
            let slices = [rows(0, len)[0], Slice { first, len: half, step: 1 }];
            let columns = ViewOp::Slice(slices.into_iter().collect());
            last(
                list.make(&[len, half], HALF, |engine, out| engine.view(&columns, kept(both), out)),
            )
        });
        list.engine.free(both);
        let gated = list.make(&[len, half], HALF, |engine, output| {
            engine.apply(Function::Binary(Binary::Mul), &halves, std::slice::from_ref(output))
        });
        let op = Op::Softmax { kind: Softmax::Plain, dim: 1 };
        list.make(&[len, half], HALF, |engine, output| {
            engine.launch(
                "softmax",
                op,
                &[(Role::Input, last(gated))],
                std::slice::from_ref(output),
            )
        });
        list.launches()
    };
    let (small, large) = ([1, 0, 1], [1, 1, 0]);
    assert_eq!([gated(8), gated(1000)], [small, large]);
    (1001..1008).for_each(|len| assert_eq!(gated(len), large));
    // Decoding goes on at one size, whatever the prompts' lengths.
    assert_eq!([gated(16), gated(8)], [large, small]);
}
