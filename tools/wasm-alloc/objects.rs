//! Garbage-collected objects: which instructions make them, and how large their fields are.

use profpipe_heap::Allocations;
use profpipe_wasm::Guest;
use wasmparser::{
    CompositeInnerType, ConstExpr, ElementItems, FieldType, Operator, Parser, Payload, StorageType,
    TableInit, TypeRef, ValType,
};

#[derive(Clone, Copy)]
pub enum Size {
    /// The bytes of the whole object.
    Fixed(i64),
    /// The bytes of each element. The length is the instruction's last operand.
    PerElement(i64),
}

/// What one instruction allocates.
#[derive(Clone)]
pub struct Object {
    pub type_name: String,
    pub size: Size,
    /// How many values the instruction pops.
    operands: usize,
}

fn field_bytes(field: &FieldType) -> i64 {
    match field.element_type {
        StorageType::I8 => 1,
        StorageType::I16 => 2,
        StorageType::Val(ValType::I32 | ValType::F32 | ValType::Ref(_)) => 4,
        StorageType::Val(ValType::I64 | ValType::F64) => 8,
        StorageType::Val(ValType::V128) => 16,
    }
}

/// The object that `operator` allocates, if it allocates one.
pub fn made_by(guest: &Guest, operator: &Operator<'_>) -> Option<Object> {
    use Operator::*;
    let (StructNew { struct_type_index: index }
    | StructNewDefault { struct_type_index: index }
    | ArrayNew { array_type_index: index }
    | ArrayNewDefault { array_type_index: index }
    | ArrayNewFixed { array_type_index: index, .. }
    | ArrayNewData { array_type_index: index, .. }
    | ArrayNewElem { array_type_index: index, .. }) = *operator
    else {
        return None;
    };
    let types = guest.types.as_ref();
    if index >= types.core_type_count_in_module() {
        return None;
    }
    let ty = &guest.types[types.core_type_at_in_module(index)];
    let (bytes, fields) = match &ty.composite_type.inner {
        CompositeInnerType::Struct(ty) => {
            (ty.fields.iter().map(field_bytes).sum(), ty.fields.len())
        }
        CompositeInnerType::Array(ty) => (field_bytes(&ty.0), 1),
        _ => return None,
    };
    let (size, operands) = match *operator {
        StructNew { .. } => (Size::Fixed(bytes), fields),
        StructNewDefault { .. } => (Size::Fixed(bytes), 0),
        ArrayNewFixed { array_size, .. } => {
            (Size::Fixed(bytes * i64::from(array_size)), array_size as usize)
        }
        ArrayNewDefault { .. } => (Size::PerElement(bytes), 1),
        _ => (Size::PerElement(bytes), 2),
    };
    // Type labels are not function names, so `demangle` would not reach them.
    let readable = |name: &String| {
        profpipe_demangle::Demangler::default().name(name).unwrap_or_else(|| name.clone())
    };
    let type_name = guest.type_names.get(&index).map_or_else(|| format!("$type{index}"), readable);
    Some(Object { type_name, size, operands })
}

/// The objects that constant expressions make at each instantiation, where no call can be put.
///
/// MoonBit's compiler keeps constants and its table of literals in globals of its own. They are
/// static data, as on its other backends, and are left out so that all backends count alike.
pub fn made_at_instantiation(guest: &Guest) -> wasmparser::Result<Vec<(String, Allocations)>> {
    let (mut made, mut globals) = (Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(&guest.bytes) {
        match payload? {
            Payload::ImportSection(section) => {
                let imported =
                    section.into_imports().flatten().filter(|i| matches!(i.ty, TypeRef::Global(_)));
                globals.extend(imported.map(|_| 0));
            }
            Payload::GlobalSection(section) => {
                for global in section {
                    let name = guest.global_names.get(&(globals.len() as u32));
                    let is_static = name.is_some_and(|name| name.starts_with("moonbit."));
                    let into = if is_static { &mut Vec::new() } else { &mut made };
                    globals.push(evaluate(guest, &global?.init_expr, &globals, into)?);
                }
            }
            Payload::TableSection(section) => {
                for table in section {
                    if let TableInit::Expr(expression) = table?.init {
                        evaluate(guest, &expression, &globals, &mut made)?;
                    }
                }
            }
            Payload::ElementSection(section) => {
                for segment in section {
                    let ElementItems::Expressions(_, expressions) = segment?.items else {
                        continue;
                    };
                    for expression in expressions {
                        evaluate(guest, &expression?, &globals, &mut made)?;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(made)
}

/// Evaluates a constant expression, and adds the objects that it allocates to `made`. Only array
/// lengths matter, so every value that is not an `i32` is taken as 0.
fn evaluate(
    guest: &Guest,
    expression: &ConstExpr<'_>,
    globals: &[i32],
    made: &mut Vec<(String, Allocations)>,
) -> wasmparser::Result<i32> {
    let mut stack: Vec<i32> = Vec::new();
    for operator in expression.get_operators_reader() {
        let operator = operator?;
        let mut pop = || stack.pop().unwrap_or(0);
        let value = match (made_by(guest, &operator), operator) {
            (Some(Object { type_name, size, operands }), _) => {
                // An array's length is the last operand, which is on top.
                let popped: Vec<i32> = (0..operands).map(|_| pop()).collect();
                let length = popped.first().copied().unwrap_or(0);
                let bytes = match size {
                    Size::Fixed(bytes) => bytes,
                    Size::PerElement(bytes) => bytes * i64::from(length.cast_unsigned()),
                };
                made.push((type_name, Allocations { objects: 1, bytes }));
                0
            }
            (_, Operator::I32Const { value }) => value,
            (_, Operator::GlobalGet { global_index }) => {
                globals.get(global_index as usize).copied().unwrap_or(0)
            }
            (_, Operator::I32Add | Operator::I64Add) => pop().wrapping_add(pop()),
            (_, Operator::I32Sub | Operator::I64Sub) => {
                let right = pop();
                pop().wrapping_sub(right)
            }
            (_, Operator::I32Mul | Operator::I64Mul) => pop().wrapping_mul(pop()),
            (
                _,
                Operator::End
                | Operator::RefI31
                | Operator::AnyConvertExtern
                | Operator::ExternConvertAny,
            ) => continue,
            _ => 0,
        };
        stack.push(value);
    }
    Ok(stack.pop().unwrap_or(0))
}
