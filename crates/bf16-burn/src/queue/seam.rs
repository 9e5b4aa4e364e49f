//! Where Burn's operations meet the engine, on fusion's thread.
//!
//! The engine holds every tensor that it can. Burn's handles hold the rest: quantized tensors, f64,
//! errors, and the operands of a stock operation while that runs.

use std::sync::Arc;

use bf16_engine::{Access, Engine, Id, Operand, Output, Tensor, caught};
use burn::backend::ExecutionError;
use burn_cubecl::CubeBackend;
use burn_cubecl::fusion::FusionCubeRuntime;
use burn_fusion::UnfusedOp;
use burn_fusion::engine::Engine as _;
use burn_ir::{OperationIr, TensorError, TensorId, TensorIr, TensorStatus};
use cubecl::prelude::Client;
use smallvec::SmallVec;

use super::held::Held;
use super::output;
use super::task::Check;
use super::translate::{check, name, translate};
use crate::faults::Faults;
use crate::types::{element, from_burn, to_burn};

pub(super) type Handles = burn_fusion::engine::Handles<FusionCubeRuntime>;
type Stock = UnfusedOp<FusionCubeRuntime>;

/// Of a checked copy of some indices. Burn counts its ids up from 0.
const SPARE: Id = Id::MAX;

pub(super) struct Seam {
    pub(super) engine: Engine,
    pub(super) held: Option<Held>,
    client: Client,
    device: cubecl::Device,
    faults: Arc<Faults>,
}

fn operand(tensor: &TensorIr) -> Operand {
    Operand { id: tensor.id.value(), is_last: tensor.status == TensorStatus::ReadWrite }
}

/// Those of `inputs` that nothing will name again.
pub(super) fn given_up<'a>(inputs: impl Iterator<Item = &'a TensorIr>) -> SmallVec<[Id; 4]> {
    inputs.map(operand).filter(|operand| operand.is_last).map(|operand| operand.id).collect()
}

fn output_of(tensor: &TensorIr) -> Output {
    output(tensor.id.value(), &(tensor.shape.clone(), tensor.dtype))
}

impl burn_fusion::engine::Engine<FusionCubeRuntime> for Seam {
    fn register(&mut self, repr: OperationIr, stock: Stock, handles: &mut Handles) {
        if let Some(held) = self.holding(handles) {
            let ours = repr.outputs().filter(|output| element(output.dtype).is_some());
            let (made, freed) =
                (SmallVec::<[_; 2]>::from_iter(ours.map(output_of)), given_up(repr.inputs()));
            return held.push(made, freed, |this, handles| this.register(repr, stock, handles));
        }
        if let OperationIr::Init(init) = &repr {
            return self.guarded_seam(|this| this.adopt_if_plain(&init.out, handles));
        }
        let inputs: SmallVec<[_; 3]> = repr.inputs().collect();
        let outputs: SmallVec<[_; 2]> = repr.outputs().collect();
        let (name, ids) = (name(&repr), outputs.iter().map(|output| output.id));
        self.attempt(&name, &inputs, ids, handles, |this, handles| {
            let task = translate(&repr, &inputs, &outputs)
                .filter(|_| inputs.iter().all(|input| this.adopt(input, handles)));
            let operands: SmallVec<[_; 3]> = inputs.iter().copied().map(operand).collect();
            let is_done = task.is_some_and(|task| {
                let outputs: SmallVec<[_; 2]> = outputs.iter().copied().map(output_of).collect();
                task.run(&name, &mut this.engine, &this.faults, &operands, &outputs)
            });
            if !is_done {
                this.lend_all(&inputs, check(&repr), handles);
                this.engine.run_stock(&name, || stock.execute(handles))?;
                inputs.iter().for_each(|input| this.taken(input, handles));
                outputs.iter().for_each(|output| this.adopt_if_plain(output, handles));
            }
            Ok(())
        });
    }

    fn free(&mut self, id: TensorId, handles: &mut Handles) {
        match self.holding(handles) {
            Some(held) => held.push([], [id.value()], move |this, handles| this.free(id, handles)),
            None => self.free_now(id.value(), handles),
        }
    }

    fn lend(&mut self, tensor: &TensorIr, is_copied: bool, handles: &mut Handles) {
        self.release(handles);
        let access = if is_copied { Access::Copy } else { Access::Kernel };
        if let Err(cause) = caught(|| self.export(&[tensor], access, handles)) {
            handles.set_error(tensor.id, self.failure("a read", cause));
        }
    }

    fn taken(&mut self, tensor: &TensorIr, handles: &mut Handles) {
        if tensor.status == TensorStatus::ReadWrite || self.engine.contains(tensor.id.value()) {
            handles.remove_handle(tensor.id);
        }
    }

    fn drain(&mut self) {
        self.guarded(Engine::drain);
    }

    fn seed(&mut self, seed: u64) {
        self.engine.seed(seed);
    }

    fn persist(&mut self, is_open: bool) {
        self.guarded(|engine| engine.persist(is_open));
    }
}

impl Seam {
    pub(super) fn new(device: &cubecl::Device, engine: Engine, faults: Arc<Faults>) -> Self {
        Self { engine, held: None, client: device.client(), device: device.clone(), faults }
    }

    pub(super) fn free_now(&mut self, id: Id, handles: &mut Handles) {
        if !self.engine.free(id) {
            handles.remove_handle(TensorId::new(id));
        }
    }

    /// Runs one of our own operations, which Burn has no name for.
    pub(super) fn run_ours(
        &mut self,
        name: &'static str,
        inputs: &[TensorIr],
        outputs: &[Output],
        handles: &mut Handles,
        work: impl super::Work,
    ) {
        let inputs: SmallVec<[_; 8]> = inputs.iter().collect();
        let ids = outputs.iter().map(|output| TensorId::new(output.id));
        self.attempt(name, &inputs, ids, handles, |this, handles| {
            for input in &inputs {
                assert!(this.adopt(input, handles), "our kernels cannot read {:?}", input.dtype);
            }
            let operands: SmallVec<[_; 8]> = inputs.iter().copied().map(operand).collect();
            work(&mut this.engine, &operands, outputs);
            Ok(())
        });
    }

    /// Runs `task`. A panic becomes a failure of the device, which the next `sync` returns.
    pub(super) fn guarded(&mut self, task: impl FnOnce(&mut Engine)) {
        self.guarded_seam(|this| task(&mut this.engine));
    }

    fn guarded_seam(&mut self, task: impl FnOnce(&mut Self)) {
        if let Err(cause) = caught(|| task(self)) {
            self.failure("the engine", cause);
        }
    }

    /// Runs an operation, unless an input carries an error. Its outputs carry that, or its own.
    fn attempt(
        &mut self,
        name: &str,
        inputs: &[&TensorIr],
        outputs: impl Iterator<Item = TensorId>,
        handles: &mut Handles,
        operation: impl FnOnce(&mut Self, &mut Handles) -> Result<(), ExecutionError>,
    ) {
        let inherited = || inputs.iter().find_map(|input| handles.error(&input.id));
        let error = match handles.has_errors().then(inherited).flatten() {
            Some(error) => error.propagated(),
            None => {
                match caught(|| operation(self, handles).map_err(|error| error.reason().to_owned()))
                    .flatten()
                {
                    Ok(()) => return,
                    Err(cause) => self.failure(name, cause),
                }
            }
        };
        for input in inputs {
            self.taken(input, handles);
            if input.status == TensorStatus::ReadWrite {
                self.engine.free(input.id.value());
            }
        }
        for output in outputs {
            self.engine.free(output.value());
            handles.set_error(output, error.clone());
        }
    }

    fn failure(&self, name: &str, cause: String) -> TensorError {
        let cause = format!("{name}: {cause}");
        self.client.fail("an operation", Vec::new(), cause.clone());
        TensorError::new(ExecutionError::with_context(cause))
    }

    /// Moves a tensor to the engine if it is not there. It returns whether it is there now.
    fn adopt(&mut self, tensor: &TensorIr, handles: &mut Handles) -> bool {
        if self.engine.contains(tensor.id.value()) {
            return true;
        }
        let held = handles.get_handle_ref(&tensor.id).map(|handle| element(handle.dtype));
        let can_move = held.is_some_and(|held| held.is_some() && held == element(tensor.dtype));
        if can_move {
            let owned = TensorIr { status: TensorStatus::ReadWrite, ..tensor.clone() };
            let stored = from_burn(handles.get_float_tensor::<CubeBackend>(&owned));
            self.engine.import(tensor.id.value(), stored);
        }
        can_move
    }

    /// A tensor that is stored in tiles stays so, until one of our kernels reads it.
    fn adopt_if_plain(&mut self, tensor: &TensorIr, handles: &mut Handles) {
        if handles.get_handle_ref(&tensor.id).is_some_and(|handle| handle.tiles.is_none()) {
            self.adopt(tensor, handles);
        }
    }

    /// Gives Burn the operands of a stock operation, with indices that cannot leave their tensor.
    fn lend_all(&mut self, inputs: &[&TensorIr], check: Option<Check>, handles: &mut Handles) {
        let checked = check.filter(|_| self.adopt(inputs[1], handles)).map(|check| {
            let (indices, copy) =
                (operand(inputs[1]), Output { id: SPARE, ..output_of(inputs[1]) });
            check.run(&mut self.engine, &self.faults, Operand { is_last: false, ..indices }, copy);
            self.engine.export(&[Operand { id: SPARE, is_last: true }], Access::Kernel).remove(0)
        });
        self.export(inputs, Access::Kernel, handles);
        checked.into_iter().for_each(|checked| self.give(inputs[1], checked, handles));
    }

    /// Gives Burn a handle for each of `tensors` that the engine holds.
    fn export(&mut self, tensors: &[&TensorIr], access: Access, handles: &mut Handles) {
        let held: Vec<_> =
            tensors.iter().filter(|tensor| self.engine.contains(tensor.id.value())).collect();
        let operands: Vec<_> = held.iter().map(|tensor| operand(tensor)).collect();
        for (tensor, stored) in held.into_iter().zip(self.engine.export(&operands, access)) {
            self.give(tensor, stored, handles);
        }
    }

    fn give(&self, tensor: &TensorIr, stored: Tensor, handles: &mut Handles) {
        let stored = to_burn(stored, tensor.dtype, &self.client, &self.device);
        handles.register_float_tensor::<CubeBackend>(&tensor.id, stored);
    }
}
