//! The same under mixed precision, where no launch should only cast.

use bf16_engine::Factor;

use super::*;

impl Recording {
    fn mixed() -> Self {
        let mut list = Self::new();
        list.engine.set_mixed(Some(Dtype::Bf16));
        list
    }

    fn wide(&mut self, shape: &[usize]) -> Id {
        self.make(shape, Element::F32, Engine::allocate)
    }

    /// Has a kernel read `x` as a product does, and returns its f32 result.
    fn product(&mut self, x: Operand, factor: Factor) -> Id {
        let half = self.make(&SHAPE, HALF, |engine, output| engine.narrow(x, factor, output));
        let result = self.softmax(last(half));
        self.make(&SHAPE, Element::F32, |engine, output| {
            engine.apply(Function::Convert, &[last(result)], std::slice::from_ref(output))
        })
    }

    fn combine(&mut self, function: Function, operands: [Id; 2]) -> Id {
        self.make(&SHAPE, Element::F32, |engine, output| {
            engine.apply(function, &operands.map(last), std::slice::from_ref(output))
        })
    }

    fn launch<const N: usize>(
        &mut self,
        op: Op,
        operands: &[(Role, Operand)],
        shapes: [&[usize]; N],
    ) -> [Id; N] {
        let outputs = shapes.map(|shape| {
            self.next += 1;
            Output { id: self.next, shape: shape.into(), element: Element::F32 }
        });
        self.engine.launch("norm", op, operands, &outputs);
        outputs.map(|output| output.id)
    }
}

#[test]
fn weights_are_rounded_once_and_then_by_the_optimizer() {
    let mut list = Recording::mixed();
    let step = Step { rule: Rule::Descent, rate: 0.1, time: 1, penalty: 0.0, clip: None };
    let (form, words) = (step.form(false), step.words(f32::INFINITY));
    let mut weights = list.wide(&SHAPE);
    for expected in [1, 0, 0] {
        let [other, gradient] = [(); 2].map(|()| list.product(kept(weights), Factor::Parameter));
        list.engine.free(other);
        weights = list.make(&SHAPE, Element::F32, |engine, output| {
            let state = vec![(Role::Weights, last(weights), output.id)];
            engine.step(&Update {
                form,
                words,
                group: 0,
                gradient: last(gradient),
                state,
                is_new: false,
            });
        });
        assert_eq!(list.drained_maps(), expected);
    }
    assert_eq!(list.engine.counts().casts, 1);
}

#[test]
fn a_norm_between_products_computes_its_sums_and_writes_the_half_type_in_both_passes() {
    let mut list = Recording::mixed();
    let (half, stream, gamma) = (list.stored(), list.wide(&SHAPE), list.wide(&SHAPE[1..]));
    let (centered, epsilon) = (false, 1e-5.into());
    let branch = list.product(kept(half), Factor::Data);
    let x = list.combine(Function::Binary(Binary::Add), [stream, branch]);
    let saved = [(Role::Input, kept(x)), (Role::Gamma, kept(gamma))];
    let [y, statistics] =
        list.launch(Op::Norm { centered, epsilon }, &saved, [&SHAPE, &[SHAPE[0], 2]]);
    let [a, b] = [kept(y), last(y)].map(|y| list.product(y, Factor::Data));

    list.engine.set_backward(true);
    let dy = list.combine(Function::Accumulate, [a, b]);
    let operands = [saved, [(Role::Statistics, last(statistics)), (Role::Gradient, last(dy))]];
    let op = Op::NormBackward { centered, epsilon, gradients: 1 };
    let [dx] = list.launch(op, operands.as_flattened(), [&SHAPE]);
    let residual = list.wide(&SHAPE);
    let total = list.combine(Function::Accumulate, [dx, residual]);
    list.product(kept(total), Factor::Data);
    assert_eq!((list.drained_maps(), list.engine.counts().ops["norm"]), (0, [2, 2]));
}
