//! The cost of compiling one function.

use wasmparser::{FuncValidator, FunctionBody, Operator, OperatorsReader, ValType, ValidatorResources};

use super::{FUNCTION, SIGNATURE_VALUE, within};
use crate::LoadError;

const EDGE: u64 = 10;
/// Of each argument or result of a call.
const ARGUMENT: u64 = 4;
/// Its NaN has to be made canonical.
const FLOAT_RESULT: u64 = 20;
/// Any local or operand may be live across any edge. This many such pairs cost a unit.
const LIVE_PAIRS_PER_UNIT: u64 = 4;
/// A loop costs the square of its depth among loops, over this.
const LOOP_DEPTH_DIVISOR: u64 = 100;

/// Validates as it goes, to know the operand stack, and stops as soon as the cost is past `limit`.
pub(super) fn cost(
    mut validator: FuncValidator<ValidatorResources>,
    body: &FunctionBody,
    limit: u64,
) -> Result<u64, LoadError> {
    let parameters = u64::from(validator.len_locals());
    let mut reader = body.get_binary_reader();
    validator.read_locals(&mut reader)?;
    let locals = u64::from(validator.len_locals());
    let mut operators = OperatorsReader::new(reader);

    let mut instructions = FUNCTION + parameters * SIGNATURE_VALUE + locals;
    let mut edges = 0;
    let mut deepest_stack = 0;
    // The height of the control stack outside each loop that is open.
    let mut loops = Vec::new();
    let mut cost = 0;
    while !operators.eof() {
        let (operator, offset) = operators.read_with_offset()?;
        let (taken, given) = operator.operator_arity(&validator).unwrap_or_default();
        let new_edges = edges_of(&operator);
        let values = u64::from(taken.max(given)) * if is_call(&operator) { ARGUMENT } else { 1 };
        instructions += (1 + values) * new_edges.max(1) + new_edges * EDGE;
        edges += new_edges;
        deepest_stack = deepest_stack.max(u64::from(validator.operand_stack_height()));
        loops.pop_if(|outside| *outside == validator.control_stack_height());
        if let Operator::Loop { .. } = operator {
            loops.push(validator.control_stack_height());
            instructions += (loops.len() as u64).pow(2) / LOOP_DEPTH_DIVISOR;
        }

        cost = instructions + edges * (locals + deepest_stack) / LIVE_PAIRS_PER_UNIT;
        within(cost, limit, || {
            format!("function {}, with {locals} locals and {edges} branches so far,", validator.index())
        })?;
        validator.op(offset, &operator)?;
        let is_float = matches!(validator.get_operand_type(0), Some(Some(ValType::F32 | ValType::F64 | ValType::V128)));
        if is_float && taken > 0 && given > 0 {
            instructions += FLOAT_RESULT;
        }
    }
    Ok(cost)
}

fn is_call(operator: &Operator) -> bool {
    use Operator::*;
    matches!(
        operator,
        Call { .. }
            | CallIndirect { .. }
            | CallRef { .. }
            | ReturnCall { .. }
            | ReturnCallIndirect { .. }
            | ReturnCallRef { .. }
    )
}

/// How many edges an instruction adds to the control-flow graph, those of wasmtime's own checks included.
fn edges_of(operator: &Operator) -> u64 {
    use Operator::*;
    match operator {
        BrTable { targets } => u64::from(targets.len()) + 1,
        Block { .. } | Br { .. } | Else => 1,
        If { .. } | BrIf { .. } | BrOnNull { .. } | BrOnNonNull { .. } => 2,
        Loop { .. } | CallIndirect { .. } | ReturnCallIndirect { .. } | TableGet { .. } => 4,
        MemoryGrow { .. } | MemoryCopy { .. } | MemoryFill { .. } | MemoryInit { .. } => 8,
        TableGrow { .. } | TableCopy { .. } | TableFill { .. } | TableInit { .. } => 16,
        _ => 0,
    }
}
