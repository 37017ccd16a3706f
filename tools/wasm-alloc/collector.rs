//! Runs AssemblyScript's collector at the end, so that garbage does not count as retained.

use profpipe_classify::allocators::AssemblyScript;
use profpipe_stream::Id;
use profpipe_wasm::{Additions, FINISH_EXPORT, Guest};
use wasm_encoder::{BlockType, Function};

/// Adds a function that collects, and returns its body. `None` if the module has no way to.
pub fn add(guest: &Guest, additions: &mut Additions<'_>) -> Option<Vec<u8>> {
    let find = |wanted: AssemblyScript, results: usize| {
        let found = guest
            .defined()
            .find(|&it| guest.name(it).and_then(AssemblyScript::of) == Some(wanted))?;
        let ty = guest.signature(found);
        (ty.params().is_empty() && ty.results().len() == results).then_some(found.index() as u32)
    };
    let state =
        guest.global_names.iter().find(|(_, name)| *name == AssemblyScript::COLLECTOR_STATE);
    let mut function = Function::new([]);
    let code = &mut function.instructions();
    if let Some(collect) = find(AssemblyScript::Collect, 0) {
        code.call(collect);
    } else {
        let (step, (&state, _)) = (find(AssemblyScript::Step, 1)?, state?);
        // End the collection that is under way, and then do a whole one.
        for _ in 0..2 {
            code.loop_(BlockType::Empty).call(step).drop().global_get(state).br_if(0).end();
        }
    }
    code.end();
    let signature = additions.signature(&[], &[]);
    let index = additions.function(signature);
    additions.export_function(FINISH_EXPORT, index);
    Some(function.into_raw_body())
}
