//! The exports of Instruments, VTune and GHC, through inferno's collapsers.
//!
//! Those give folded text with whole counts. So a `;` in a name is hidden from them, and so is the
//! smallness of VTune's times.

use std::sync::LazyLock;

use inferno::collapse::{Collapse, ghcprof, vtune, xctrace};
use profpipe_convert::{CallId, CallTree, Import};
use profpipe_io::{Error, Export, Place, Result, note, warn_incomplete};
use profpipe_stream::{Header, ValueType, lossy};
use regex::{Captures, Regex};

const SEMICOLON: &str = "\u{f03b}";
/// What follows it in a name only tells two rows apart.
const ROW_MARK: char = '\u{f023}';

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is a constant")
}

/// Each stack as folded text has it, with its count.
fn collapse(mut collapser: impl Collapse, text: &str) -> Result<Vec<(String, i64)>> {
    static ENTITY_OR_SEMICOLON: LazyLock<Regex> = LazyLock::new(|| regex(r"(&#?\w+;)|;"));
    let text = ENTITY_OR_SEMICOLON.replace_all(text, |it: &Captures<'_>| {
        it.get(1).map_or(SEMICOLON, |it| it.as_str()).to_owned()
    });
    let mut folded = Vec::new();
    collapser.collapse(text.as_bytes(), &mut folded).map_err(|error| {
        Error::new(format!("it is damaged or cut short: {}", error.to_string().replace('\n', " ")))
    })?;
    let row = |line: &str| {
        line.rsplit_once(' ')
            .and_then(|(stack, count)| Some((stack.to_owned(), count.parse().ok()?)))
    };
    lossy(&folded)
        .lines()
        .map(|line| row(line).ok_or_else(|| Error::new("a cost is too large")))
        .collect()
}

/// The stacks of one column, and what their counts are multiplied by.
type Column = (ValueType, Vec<(String, i64)>, i64);

fn instruments(text: &str) -> Result<Vec<Column>> {
    if text.matches("<node ").count() > 1 {
        return Err(Error::new("it has several tables or runs")
            .remedy("export one table to each file, and give all the files as arguments"));
    }
    let mut stacks = collapse(xctrace::Folder::default(), text)?;
    let (rows, counted) =
        (text.matches("<row>").count() as i64, stacks.iter().map(|it| it.1).sum::<i64>());
    if counted == 0 {
        return Err(Error::new("this export of Instruments has no backtraces")
            .remedy("export the table whose schema is time-profile"));
    }
    stacks.push((String::new(), (rows - counted).max(0)));
    let weights = regex(r"<weight [^>]*>(\d+)<");
    let mut weights: Vec<i64> =
        weights.captures_iter(text).filter_map(|it| it[1].parse().ok()).collect();
    weights.dedup();
    let time = if let [nanos] = weights[..] {
        Some((ValueType::cpu(), stacks.clone(), nanos))
    } else {
        None
    };
    if time.is_none() {
        note("the samples of this export have no single weight, so they are only counted");
    }
    Ok([(ValueType::samples(), stacks, 1)].into_iter().chain(time).collect())
}

fn vtune(text: &str) -> Result<Vec<Column>> {
    // The collapser rounds to thousandths, and keeps only the last of two rows with the same stack.
    let row = regex(r#"^( *(?:"(?:[^"]|"")*|[^",]*))("?),([0-9.]+)(?:[eE]([+-]?\d+))?,"#);
    let mut lines = text.lines().zip(1_u64..).skip_while(|it| !it.0.starts_with("Function Stack,"));
    let mut text = format!("{}\n", lines.next().map_or("", |it| it.0));
    for (line, number) in lines.filter(|it| !it.0.is_empty() && !it.0.starts_with("vtune: ")) {
        let it = row.captures(line).ok_or_else(|| {
            Error::new("this is no row with a function, a time and a module")
                .at(Place::Line(number))
        })?;
        let exponent: i32 = it.get(4).and_then(|it| it.as_str().parse().ok()).unwrap_or(0);
        let exponent = exponent.saturating_add(6);
        text += &format!("{}{ROW_MARK}{number}{},{}e{exponent},module\n", &it[1], &it[2], &it[3]);
    }
    let mut options = vtune::Options::default();
    options.no_modules = true;
    let mut stacks = collapse(vtune::Folder::from(options), &text)?;
    for (stack, _) in stacks.iter_mut().filter(|it| it.0.starts_with(&format!("Total{ROW_MARK}"))) {
        *stack = stack.split_once(';').map(|it| it.1.replace("\"\"", "\"")).unwrap_or_default();
    }
    Ok(vec![(ValueType::cpu(), stacks, 1)])
}

fn ghc(text: &str) -> Result<Vec<Column>> {
    let column = |source: ghcprof::Source, kind: ValueType| {
        let mut options = ghcprof::Options::default();
        options.source = source;
        Ok::<_, Error>((kind, collapse(ghcprof::Folder::from(options), text)?, 1))
    };
    if !text.lines().any(|line| line.starts_with("COST CENTRE") && line.contains("ticks")) {
        note("this report has only percentages, to a tenth; +RTS -P gives ticks and bytes");
        return Ok(vec![column(
            ghcprof::Source::PercentTime,
            ValueType::new("time_permille", "count"),
        )?]);
    }
    let space = column(ghcprof::Source::Bytes, ValueType::new("alloc_space", "bytes"))?;
    Ok(vec![space, column(ghcprof::Source::Ticks, ValueType::samples())?])
}

/// The last column is the default.
pub fn read(export: Export, text: &str, import: &mut Import) -> Result<()> {
    let columns = match export {
        Export::Instruments => instruments(text),
        Export::VTune => vtune(text),
        Export::Ghc => ghc(text),
    }?;
    if columns.iter().all(|(_, stacks, _)| stacks.is_empty()) {
        return Err(Error::new("it has no call tree, so it may be cut short"));
    }
    import.begin(Header::new(columns.iter().map(|it| it.0.clone())))?;
    let mut tree = CallTree::new(columns.len());
    for (column, (_, stacks, factor)) in columns.iter().enumerate() {
        for (stack, count) in stacks {
            let node =
                stack.split_terminator(';').try_fold(CallId::default(), |caller, name| {
                    let name = name.split(ROW_MARK).next().unwrap_or(name).replace(SEMICOLON, ";");
                    tree.callee(caller, import.profile.frame(&name, "", 0))
                })?;
            tree.add(node, column, count.checked_mul(*factor).ok_or(profpipe_stream::Overflow)?)?;
        }
    }
    let declared = |pattern: &str| {
        regex(pattern).captures(text).and_then(|it| it[1].replace(',', "").parse::<i128>().ok())
    };
    let totals = match columns.len() {
        _ if export != Export::Ghc => Vec::new(),
        1 => vec![Some(1000)],
        _ => vec![declared(r"total alloc = +([\d,]+)"), declared(r"\((\d+) ticks @")],
    };
    let falls_short = |(column, total): (usize, Option<i128>)| {
        total.is_some_and(|total| tree.sum(column, |_| true) * 100 < total * 98)
    };
    if totals.into_iter().enumerate().any(falls_short) {
        warn_incomplete(
            &mut import.profile.header,
            "the call tree has less than the report's total, so it is cut short or too coarsely rounded",
        );
    }
    tree.write(import, Vec::new())
}
