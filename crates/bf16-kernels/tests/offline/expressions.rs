//! Launches that reach every function of an expression, and each way that one is stored or reduced.

use bf16_kernels::expression::{
    Affine, Binary, Bound, Element, Expr, Fold, Map, Place, Reduction, Target, TopK, Unary,
};
use bf16_kernels::{Dtype, View};
use cubecl::ir::{ElemType, IntKind, UIntKind};
use cubecl::prelude::Client;

use crate::variants::Launched;

const SHAPE: [usize; 2] = [1024, 768];
const HALF: Element = Element::Float(Dtype::Bf16);
const FLAG: Element = Element::Bool(ElemType::UInt(UIntKind::U8));

fn load(buffer: usize, element: Element) -> Expr<usize> {
    Expr::load(buffer, element, &SHAPE, Affine::row_major(&SHAPE))
}

fn bind(client: &Client, expr: &Expr<usize>) -> Bound {
    let buffers = [(); 8].map(|()| View::empty(client, &[2, 1024, 768], Dtype::F32).into_parts().0);
    expr.bind(client, |&buffer| (&buffers[buffer], 0))
}

pub fn maps(client: &Client, launched: Launched) {
    use Binary::*;
    use Unary::*;
    let unary = |functions: &[Unary]| {
        functions.iter().fold(load(0, HALF), |x, &function| x.unary(function))
    };
    // Each takes another operand than the last, or the compiler would cancel them out.
    let binary = |element, functions: &[Binary]| {
        let operands = (1..8).cycle().map(|buffer| load(buffer, element));
        functions.iter().zip(operands).fold(load(0, element), |x, (&f, y)| x.binary(f, &y))
    };
    let integer =
        [Add, Sub, Mul, Div, Rem, Pow, AtLeast, AtMost, And, Or, Xor, ShiftLeft, ShiftRight];
    let compared =
        [Equal, Less, LessEqual, Greater, GreaterEqual].map(|function| binary(HALF, &[function]));
    let flags = compared.into_iter().zip([And, Or, Xor, Equal, Or]);
    let flags =
        flags.fold(unary(&[IsNan]).unary(Not), |all, (flag, function)| all.binary(function, &flag));
    let transposed = Expr::load(1, HALF, &SHAPE, Affine::new(0, &SHAPE, [1, 1024]));
    let widest =
        (1..8).fold(load(0, Element::F32), |sum, buffer| sum.binary(Mul, &load(buffer, HALF)));
    let piece = Expr::load(1, HALF, &[1024, 5], Affine::new(3, &[1024, 5], [768, -1]));
    let byte = Element::Int(ElemType::Int(IntKind::I8));
    for (name, expr, element) in [
        ("smooth", unary(&[Abs, Exp, Log, Log1p, Erf, Sqrt, Recip, Cosh, Sinh, Tanh]), HALF),
        ("inverse", unary(&[ArcCos, ArcCosh, ArcSin, ArcSinh, ArcTan, ArcTanh]), HALF),
        ("whole", unary(&[Round, Floor, Ceil, Trunc, IsInf]), FLAG),
        ("periodic", unary(&[Sin, Cos, Tan]), HALF),
        (
            "binary",
            binary(HALF, &[Add, Sub, Mul, Div, Rem, Pow, ArcTan2, Hypot, AtLeast, AtMost])
                .settled(),
            HALF,
        ),
        ("int", binary(byte, &integer).unary(Abs).unary(Not), byte),
        ("long", binary(Element::I64, &integer), Element::I64),
        ("flags", load(2, HALF).unless(&flags, &load(3, FLAG).convert(HALF)), HALF),
        ("random", Expr::random(&SHAPE, 1).unary(Fraction), Element::F32),
        ("transposed", load(0, HALF).binary(Add, &transposed), HALF),
        ("widest", widest, HALF),
        ("patched", load(0, HALF).patched(&[0..1024, 7..12], piece), HALF),
    ] {
        let Bound { graph, buffers, words } = bind(client, &expr);
        let targets = vec![Target {
            root: expr.root(),
            element,
            at: Affine::row_major(&SHAPE),
            place: Place::New,
        }];
        // SAFETY: this device runs nothing.
        unsafe { Map { graph, targets }.launch(client, &buffers, &words) };
        launched(format!("map-{name}"), "st.global");
    }
}

pub fn reductions(client: &Client, launched: Launched) {
    for (element, fold, dims) in [
        (HALF, Fold::Max, 1),
        (HALF, Fold::Min, 2),
        (Element::I64, Fold::Product, 3),
        (FLAG, Fold::Max, 2),
    ] {
        let (expr, kind) = (load(0, element), element.kind());
        let Bound { graph, buffers, words } = bind(client, &expr);
        let (root, values, indices) =
            (expr.root(), Some(element), (element == HALF).then_some(Element::I32));
        let reduction = Reduction {
            graph: graph.clone(),
            root,
            kind,
            fold,
            dims,
            divisor: 1f64.to_bits(),
            values,
            indices,
        };
        // SAFETY: this device runs nothing.
        unsafe {
            reduction.launch(client, &buffers, &words);
            // The first takes rounds, and the second sorts.
            for is_descending in [true, false].into_iter().filter(|_| element == HALF) {
                let (graph, dim) = (graph.clone(), dims as usize - 1);
                TopK { graph, root, kind, dim, k: 3, is_descending, values, indices }
                    .launch(client, &buffers, &words);
            }
        }
        launched(format!("reduce-{kind:?}-{fold:?}"), "ld.global");
    }
}
