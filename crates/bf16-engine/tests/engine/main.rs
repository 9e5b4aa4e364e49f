//! Which launches a list of operations becomes, on a device that runs nothing.

mod attention;
#[path = "../../../bf16-kernels/tests/offline/card.rs"]
#[expect(dead_code, reason = "no kernel is compiled here")]
mod card;
mod mixed;
mod products;

use std::sync::{Arc, Barrier, Mutex};
use std::thread::{scope, sleep};
use std::time::Duration;

use bf16_engine::{
    Access, Binary, Element, Engine, Fold, Function, Id, Number, Op, Operand, Output, Reduce, Role,
    Slice, Terms, Unary, Update, ViewOp,
};
use bf16_kernels::gemm::Tally;
use bf16_kernels::optimizer::{Rule, Step};
use bf16_kernels::{Dtype, Softmax};
use cubecl::prelude::Client;
use cubecl::server::Handle;
use cubecl_runtime::supervisor::Work;

const HALF: Element = Element::Float(Dtype::Bf16);
const SHAPE: [usize; 2] = [1024, 1024];

struct Recording {
    engine: Engine,
    next: Id,
}

/// A use of `id` that is not its last.
fn kept(id: Id) -> Operand {
    Operand { id, is_last: false }
}

fn last(id: Id) -> Operand {
    Operand { id, is_last: true }
}

impl Recording {
    fn new() -> Self {
        Self::on(&card::Card::new(90, 132).client)
    }

    fn on(client: &Client) -> Self {
        Self { engine: Engine::new(client.clone(), Tally::new(client)), next: 0 }
    }

    fn make(
        &mut self,
        shape: &[usize],
        element: Element,
        op: impl FnOnce(&mut Engine, &Output),
    ) -> Id {
        self.next += 1;
        op(&mut self.engine, &Output { id: self.next, shape: shape.into(), element });
        self.next
    }

    fn stored(&mut self) -> Id {
        self.make(&SHAPE, HALF, Engine::allocate)
    }

    fn apply(&mut self, function: Function, operands: &[Operand]) -> Id {
        self.make(&SHAPE, HALF, |engine, output| {
            engine.apply(function, operands, std::slice::from_ref(output))
        })
    }

    fn exp(&mut self, x: Operand) -> Id {
        self.apply(Function::Unary(Unary::Exp), &[x])
    }

    fn softmax(&mut self, x: Operand) -> Id {
        let op = Op::Softmax { kind: Softmax::Plain, dim: 1 };
        self.make(&SHAPE, HALF, |engine, output| {
            engine.launch("softmax", op, &[(Role::Input, x)], std::slice::from_ref(output))
        })
    }

    fn rows(&mut self, x: Operand, first: usize, len: usize) -> Id {
        self.make(&[len, SHAPE[1]], HALF, |engine, output| {
            engine.view(&ViewOp::Slice(rows(first, len).into_iter().collect()), x, output)
        })
    }

    fn buffer(&mut self, x: Id) -> impl PartialEq + std::fmt::Debug + use<> {
        let handle: Handle =
            self.engine.export(&[kept(x)], Access::Kernel).remove(0).into_parts().0;
        handle.memory.descriptor().id
    }

    /// The elementwise launches since the last call.
    fn maps(&mut self) -> u64 {
        self.engine.counts().ops.remove("elementwise").map_or(0, |[_, ran]| ran)
    }

    fn drained_maps(&mut self) -> u64 {
        self.engine.drain();
        self.maps()
    }
}

fn rows(first: usize, len: usize) -> [Slice; 2] {
    [Slice { first, len, step: 1 }, Slice { first: 0, len: SHAPE[1], step: 1 }]
}

#[test]
fn a_chain_through_views_is_one_launch_when_a_kernel_needs_it() {
    let mut list = Recording::new();
    let [x, y] = [list.stored(), list.stored()];
    let product = list.apply(Function::Binary(Binary::Mul), &[kept(x), kept(y)]);
    let swap = ViewOp::Permute([1, 0][..].into());
    let turned =
        list.make(&SHAPE, HALF, |engine, output| engine.view(&swap, last(product), output));
    let result = list.exp(last(turned));
    assert_eq!(list.maps(), 0);
    list.softmax(last(result));
    assert_eq!(list.drained_maps(), 1);
}

#[test]
fn a_value_that_is_dropped_is_never_computed() {
    let mut list = Recording::new();
    let x = list.stored();
    let [dropped, _] = [list.exp(kept(x)), list.rows(kept(x), 8, 16)];
    assert!(list.engine.free(dropped));
    assert_eq!(list.drained_maps(), 0);
}

#[test]
fn a_sum_absorbs_its_expression() {
    let mut list = Recording::new();
    let x = list.stored();
    let (terms, sum) =
        (list.exp(kept(x)), Reduce::over([1].into_iter(), Fold::Sum, Terms::Plain, 1.0));
    list.make(&[SHAPE[0], 1], HALF, |engine, output| {
        engine.reduce("sum", sum, last(terms), [Some(output), None])
    });
    assert_eq!(list.drained_maps(), 0);
    assert_eq!(list.engine.counts().ops["sum"], [1, 1]);
}

#[test]
fn a_long_chain_is_cut_into_kernels_of_a_bounded_size() {
    let mut list = Recording::new();
    let start = list.stored();
    (0..400).fold(start, |x, _| {
        list.apply(Function::WithScalar(Binary::Add, Number::Float(1.0)), &[last(x)])
    });
    let launches = list.drained_maps();
    assert!((8..=40).contains(&launches), "{launches}");
}

#[test]
fn a_recipe_is_computed_once_it_alone_keeps_more_than_its_result() {
    let mut list = Recording::new();
    let [x, y, other] = [list.stored(), list.stored(), list.stored()];
    list.apply(Function::Binary(Binary::Add), &[kept(x), last(y)]);
    list.softmax(kept(other));
    assert_eq!(list.maps(), 0);
    list.engine.free(x);
    list.softmax(kept(other));
    assert_eq!(list.maps(), 1);
}

#[test]
fn a_last_use_is_written_over_unless_a_recipe_still_reads_it() {
    let mut list = Recording::new();
    let x = list.stored();
    let (buffer, y) = (list.buffer(x), list.exp(last(x)));
    assert_eq!(list.buffer(y), buffer);
    let [_reader, z] = [list.exp(kept(y)), list.apply(Function::Unary(Unary::Abs), &[last(y)])];
    assert_ne!(list.buffer(z), buffer);
}

#[test]
fn an_assignment_is_in_place_once_the_old_name_is_dropped() {
    let mut list = Recording::new();
    let [cache, other] = [list.stored(), list.stored()];
    let (buffer, row) = (list.buffer(cache), list.rows(kept(other), 0, 1));
    let new = list.make(&SHAPE, HALF, |engine, output| {
        engine.assign(kept(cache), &rows(7, 1), last(row), output)
    });
    list.engine.free(cache);
    assert_eq!((list.buffer(new), list.maps()), (buffer, 1));
}

#[test]
fn small_assignments_share_a_launch_unless_one_reads_what_another_writes() {
    for (reads_other, launches) in [(false, 1), (true, 2)] {
        let mut list = Recording::new();
        let [keys, values, other] = [list.stored(), list.stored(), list.stored()];
        let buffers = [keys, values].map(|cache| list.buffer(cache));
        let sources = [if reads_other { values } else { other }, other];
        let [key, value] = sources.map(|source| list.rows(kept(source), 7, 1));
        let new = [(keys, key), (values, value)].map(|(cache, row)| {
            list.make(&SHAPE, HALF, |engine, output| {
                engine.assign(last(cache), &rows(7, 1), last(row), output)
            })
        });
        assert_eq!((new.map(|cache| list.buffer(cache)), list.maps()), (buffers, launches));
    }
}

#[test]
fn the_gradients_of_slices_that_lie_side_by_side_need_no_launch() {
    let mut list = Recording::new();
    let whole = list.stored();
    list.engine.set_backward(true);
    let [a, b] = [0, 512].map(|first| {
        let (zeros, part) = (
            list.apply(Function::Constant(Number::Int(0)), &[]),
            list.rows(kept(whole), first, 512),
        );
        list.make(&SHAPE, HALF, |engine, output| {
            engine.assign(last(zeros), &rows(first, 512), last(part), output)
        })
    });
    let sum = list.apply(Function::Accumulate, &[last(b), last(a)]);
    assert_eq!((list.buffer(sum), list.maps()), (list.buffer(whole), 0));
}

#[test]
fn a_drain_leaves_a_sum_of_gradients_open_only_while_its_own_pass_runs() {
    // An open sum is added up by the drain, and takes a second launch to be rounded.
    for (has_ended, launches) in [(true, [1, 0]), (false, [1, 1])] {
        let mut list = Recording::new();
        let [a, b] = [list.stored(), list.stored()];
        list.engine.set_backward(true);
        let sum = list.apply(Function::Accumulate, &[last(b), last(a)]);
        if has_ended {
            list.engine.set_backward(false);
        }
        let by_drain = scope(|scope| {
            let other_pass = || {
                list.engine.set_backward(true);
                list.drained_maps()
            };
            scope.spawn(other_pass).join().unwrap()
        });
        list.buffer(sum);
        assert_eq!([by_drain, list.maps()], launches, "has ended: {has_ended}");
    }
}

#[test]
fn a_step_of_many_parameters_is_one_kernel_in_place() {
    let card = card::Card::new(90, 132);
    let mut list =
        Recording { engine: Engine::new(card.client.clone(), Tally::new(&card.client)), next: 0 };
    let step = Step { rule: Rule::Descent, rate: 0.1, time: 1, penalty: 0.0, clip: None };
    let (form, words) = (step.form(false), step.words(f32::INFINITY));
    let parameters = [(); 20].map(|()| [list.stored(), list.stored()]);
    let before = parameters.map(|[weights, _]| list.buffer(weights));
    let updated = parameters.map(|[weights, gradient]| {
        list.make(&SHAPE, HALF, |engine, output| {
            engine.step(&Update {
                form,
                words,
                group: 0,
                gradient: last(gradient),
                state: vec![(Role::Weights, last(weights), output.id)],
                is_new: true,
            });
        })
    });
    assert_eq!(updated.map(|weights| list.buffer(weights)), before);
    assert_eq!((card.launches(), list.maps()), (1, 0));
}

/// A device whose thread stands still until `resume`. It notes each launch as a dot.
struct BusyDevice {
    client: Client,
    order: Arc<Mutex<String>>,
    barrier: Arc<Barrier>,
}

impl BusyDevice {
    /// With a function that launches so many kernels.
    fn new() -> (Self, impl FnMut(usize)) {
        let client = card::Card::new(90, 132).client;
        let (order, barrier) = (Arc::new(Mutex::new(String::new())), Arc::new(Barrier::new(2)));
        let (mut list, seen, resumed) = (Recording::on(&client), order.clone(), barrier.clone());
        let x = list.stored();
        client.watch(Some(Arc::new(move |_, work| {
            if matches!(work, Work::Launch { .. }) {
                seen.lock().unwrap().push('.');
            }
        })));
        client.call(Arc::new(move |_, _, _| _ = [resumed.wait(), resumed.wait()]), Vec::new());
        client.hand_over();
        barrier.wait();
        let launch = move |count| {
            for _ in 0..count {
                list.softmax(kept(x));
                list.engine.drain();
            }
        };
        (Self { client, order, barrier }, launch)
    }

    fn queue_a_bar(&self) {
        let order = self.order.clone();
        self.client.call(Arc::new(move |_, _, _| order.lock().unwrap().push('|')), Vec::new());
    }

    fn resume(&self) {
        self.barrier.wait();
    }

    fn order(&self) -> String {
        self.client.exclusive(|| self.order.lock().unwrap().clone()).unwrap()
    }
}

#[test]
fn the_engine_runs_ahead_of_a_busy_device_and_overtakes_no_other_task() {
    let (device, mut launch) = BusyDevice::new();
    launch(3);
    device.queue_a_bar();
    launch(2);
    scope(|scope| _ = scope.spawn(|| device.queue_a_bar()));
    // With a task for each, it would wait here for good.
    launch(300);
    device.resume();
    assert_eq!(device.order(), format!("...|..|{}", ".".repeat(300)));
}

#[test]
fn a_launch_does_not_overtake_a_task_whose_caller_still_waits() {
    let (device, mut launch) = BusyDevice::new();
    launch(1);
    scope(|scope| {
        let seen = scope.spawn(|| device.order());
        sleep(Duration::from_millis(500));
        scope.spawn(|| {
            sleep(Duration::from_millis(100));
            device.resume();
        });
        launch(1);
        assert_eq!(seen.join().unwrap(), ".");
    });
    assert_eq!(device.order(), "..");
}
