//! Keeps, drops and reshapes samples, with the meaning that Go's pprof gives each filter.

mod frames;
mod labels;
mod pattern;
mod reshape;
mod runs;

use profpipe_stream::Pattern;
use profpipe_stream::{FunctionId, Profile, Sample};

use crate::FilterResult;
use frames::FrameFilter;
use labels::LabelFilter;
pub use labels::Selector;
pub use pattern::{Rule, Unmatched};
pub use reshape::Rename;
use reshape::Reshaper;
pub use runs::KeptRuns;

/// A pattern that matches `text` alone, and that can be printed.
pub fn exactly(text: &str) -> String {
    let spell = |c: char| match c {
        _ if c.is_control() => format!(r"\x{{{:x}}}", u32::from(c)),
        _ if r"\.+*?()|[]{}^$".contains(c) => format!(r"\{c}"),
        _ => c.to_string(),
    };
    format!("^{}$", text.chars().map(spell).collect::<String>())
}

/// What a [`Filter`] does. The default keeps everything as it is.
#[derive(Clone, Default)]
pub struct Rules {
    /// Keep the samples that have a matching frame.
    pub focus: Vec<Pattern>,
    /// Drop the samples that have a matching frame.
    pub ignore: Vec<Pattern>,
    /// Remove matching frames; their own cost goes to their callers.
    pub hide: Vec<Pattern>,
    /// Remove the frames that do not match.
    pub show: Vec<Pattern>,
    /// Cut the callers above the outermost match, and drop the samples that have none.
    pub show_from: Vec<Pattern>,
    /// Cut the callees below the innermost match.
    pub prune_from: Vec<Pattern>,
    /// Keep the samples with a matching label: KEY=REGEX, or KEY=MIN:MAX for a number.
    pub tag_focus: Vec<Selector>,
    /// Drop the samples with a matching label.
    pub tag_ignore: Vec<Selector>,
    /// Remove the labels whose key does not match.
    pub tag_show: Vec<Pattern>,
    /// Remove the labels whose key matches.
    pub tag_hide: Vec<Pattern>,
    /// Add this label's value as a root frame; with several, the first is outermost.
    pub tag_root: Vec<String>,
    /// Add this label's value as a leaf frame.
    pub tag_leaf: Vec<String>,
    /// Replace each match in a function's name; $1 or ${1} is a group.
    pub rename: Vec<Rename>,
    /// Make one frame of a function that calls itself.
    pub collapse_recursion: bool,
    /// Remove the frames of standard libraries and allocators, unless a stack has no others.
    pub hide_stdlib: bool,
    /// Remove inlined functions; their cost goes to the functions that they are inlined into.
    pub no_inlines: bool,
    /// The columns that describe a sample's leaf, as the calls and the lengths of a span do. They
    /// do not pass to its caller.
    pub leaf_columns: Vec<usize>,
}

impl Rules {
    /// Whether the leaves of the stacks may become other functions than those that ran.
    pub fn reshapes(&self) -> bool {
        let changes_frames =
            [&self.hide, &self.show, &self.prune_from].iter().any(|it| !it.is_empty());
        changes_frames || self.hide_stdlib || !self.tag_leaf.is_empty() || !self.rename.is_empty()
    }

    /// Whether a sample's callers decide if it is kept.
    pub fn selects_by_stack(&self) -> bool {
        [&self.focus, &self.ignore, &self.show, &self.show_from].iter().any(|it| !it.is_empty())
    }

    /// Whether stacks get frames or names that the program did not have.
    pub fn invents_names(&self) -> bool {
        !(self.tag_root.is_empty() && self.tag_leaf.is_empty() && self.rename.is_empty())
    }
}

/// Applies [`Rules`] to the samples of one profile.
pub struct Filter {
    frames: FrameFilter,
    labels: LabelFilter,
    reshaper: Reshaper,
    leaf_columns: Vec<usize>,
}

/// The function of the frame at `depth`, where the leaf is at 0.
fn function_at(profile: &Profile, sample: &Sample, depth: usize) -> Option<FunctionId> {
    Some(profile[*sample.stack.get(depth)?].lines.first()?.function)
}

impl Filter {
    /// A filter that has seen no sample.
    pub fn new(rules: &Rules) -> Self {
        Self {
            frames: FrameFilter::new(rules),
            labels: LabelFilter::new(rules),
            reshaper: Reshaper::new(rules),
            leaf_columns: rules.leaf_columns.clone(),
        }
    }

    /// Changes a sample, and says whether it stays.
    #[inline]
    pub fn apply(&mut self, profile: &mut Profile, sample: &mut Sample) -> FilterResult {
        // The order is that of Go's pprof. Every rule sees every sample, so that each can tell
        // whether its pattern matches anything.
        self.labels.add_frames(profile, sample);
        let leaf = self.leaf_columns.first().and_then(|_| function_at(profile, sample, 0));
        let by_frames = self.frames.select(profile, &mut sample.stack);
        let by_labels = self.labels.select(profile, sample);
        self.frames.prune(profile, &mut sample.stack);
        self.reshaper.remove_frames(profile, &mut sample.stack);
        if leaf.is_some() && leaf != function_at(profile, sample, 0) {
            self.leaf_columns.iter().for_each(|&column| sample.values[column] = 0);
        }
        self.reshaper.rename(profile, &mut sample.stack);
        // The length of a span inside its namesake is in that one's too, and only the stack says so.
        let is_nested = |profile: &Profile, sample: &Sample| {
            leaf.is_some() && function_at(profile, sample, 0) == function_at(profile, sample, 1)
        };
        let was_nested = is_nested(profile, sample);
        self.reshaper.collapse(profile, &mut sample.stack);
        if was_nested && !is_nested(profile, sample) {
            sample.stack.insert(0, sample.stack[0]);
        }
        if by_frames == FilterResult::Keep { by_labels } else { FilterResult::Drop }
    }

    /// The patterns that have matched nothing so far.
    pub fn unmatched(&self) -> Vec<Unmatched> {
        self.frames
            .unmatched()
            .chain(self.labels.unmatched())
            .chain(self.reshaper.unmatched())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use profpipe_stream::Pattern;

    use super::{Filter, Rules};
    use crate::FilterResult;
    use crate::testing::{profile_of, stack_text};

    #[test]
    fn each_rule_changes_a_stack_as_go_documents_it() {
        let pattern = |text: &str| vec![text.parse::<Pattern>().unwrap()];
        let none = Rules::default;
        for (rules, after) in [
            (Rules { focus: pattern("C"), ..none() }, Some("A;B;C;B;B;D")),
            (Rules { focus: pattern("X"), ..none() }, None),
            (Rules { focus: pattern("A"), ignore: pattern("D"), ..none() }, None),
            (Rules { hide: pattern("B"), ..none() }, Some("A;C;D")),
            (Rules { show: pattern("A|D"), ..none() }, Some("A;D")),
            (Rules { show_from: pattern("B"), ..none() }, Some("B;C;B;B;D")),
            (Rules { prune_from: pattern("B"), ..none() }, Some("A;B;C;B;B")),
            (Rules { collapse_recursion: true, ..none() }, Some("A;B;C;B;D")),
            (Rules { rename: vec!["(A)=$1_x".parse().unwrap()], ..none() }, Some("A_x;B;C;B;B;D")),
        ] {
            let (mut profile, mut samples) = profile_of(&[("A;B;C;B;B;D", 1)]);
            let result = Filter::new(&rules).apply(&mut profile, &mut samples[0]);
            let found = (result == FilterResult::Keep).then(|| stack_text(&profile, &samples[0]));
            assert_eq!(found.as_deref(), after);
        }
    }
}
