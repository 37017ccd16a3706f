//! Where DWARF says that a function is defined. That is the same wherever the function is inlined,
//! and whichever file a line of its body comes from.

use std::path::PathBuf;

use gimli::{AttributeValue, Reader, UnitOffset, UnitRef, constants};

/// An entry refers to its abstract instance, and that to its declaration in a class.
const MOST_REFERENCES: usize = 4;

/// The place of a function's definition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    /// The source file, or nothing.
    pub file: String,
    /// The line, from 1; 0 is unknown.
    pub line: u32,
}

fn path_of<R: Reader>(unit: UnitRef<'_, R>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text = |value: AttributeValue<R>| {
        Some(unit.attr_string(value).ok()?.to_string_lossy().ok()?.into_owned())
    };
    let top = unit.comp_dir.as_ref().and_then(|it| Some(it.to_string_lossy().ok()?.into_owned()));
    let folder = file.directory(header).filter(|_| file.directory_index() != 0).and_then(text);
    let path: PathBuf = top.into_iter().chain(folder).chain([text(file.path_name())?]).collect();
    Some(path.to_string_lossy().into_owned())
}

impl Declaration {
    /// That of the function whose entry is at `offset`, as far as its own unit tells.
    pub(crate) fn of<R: Reader>(
        unit: UnitRef<'_, R>,
        mut offset: UnitOffset<R::Offset>,
    ) -> Option<Self> {
        let (mut file, mut line) = (None, None);
        for _ in 0..MOST_REFERENCES {
            let entry = unit.entry(offset).ok()?;
            line = line
                .or(entry.attr_value(constants::DW_AT_decl_line).and_then(|it| it.udata_value()));
            if let Some(AttributeValue::FileIndex(index)) =
                entry.attr_value(constants::DW_AT_decl_file)
            {
                file = file.or(Some(index));
            }
            let origin = entry
                .attr_value(constants::DW_AT_abstract_origin)
                .or(entry.attr_value(constants::DW_AT_specification));
            match origin {
                Some(AttributeValue::UnitRef(next)) if file.is_none() || line.is_none() => {
                    offset = next
                }
                _ => break,
            }
        }
        Some(Self { file: path_of(unit, file?)?, line: line?.try_into().ok()? })
    }
}
