//! The flags that become the rules of a filter.

use profpipe_query::filter::{Rename, Rule, Rules, Selector, Unmatched};
use profpipe_stream::Pattern;

#[derive(clap::Args)]
pub struct RuleFlags {
    /// Keep the samples that have a matching frame
    #[arg(long, value_name = "REGEX")]
    focus: Vec<Pattern>,
    /// Drop the samples that have a matching frame
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<Pattern>,
    /// Remove matching frames; their own cost goes to their callers
    #[arg(long, value_name = "REGEX")]
    hide: Vec<Pattern>,
    /// Remove the frames that do not match
    #[arg(long, value_name = "REGEX")]
    show: Vec<Pattern>,
    /// Cut the callers above the outermost match, and drop the samples that have none
    #[arg(long, value_name = "REGEX")]
    show_from: Vec<Pattern>,
    /// Cut the callees below the innermost match
    #[arg(long, value_name = "REGEX")]
    prune_from: Vec<Pattern>,
    /// Keep the samples with a matching label: KEY=REGEX, or KEY=MIN:MAX for a number
    #[arg(long, value_name = "FILTER")]
    tag_focus: Vec<Selector>,
    /// Drop the samples with a matching label
    #[arg(long, value_name = "FILTER")]
    tag_ignore: Vec<Selector>,
    /// Remove the labels whose key does not match
    #[arg(long, value_name = "REGEX")]
    tag_show: Vec<Pattern>,
    /// Remove the labels whose key matches
    #[arg(long, value_name = "REGEX")]
    tag_hide: Vec<Pattern>,
    /// Add this label's value as a root frame; with several, the first is outermost
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    tag_root: Vec<String>,
    /// Add this label's value as a leaf frame
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    tag_leaf: Vec<String>,
    /// Remove the standard libraries of C, C++, Rust, MoonBit, Node and Raku; their cost goes to the calling line
    #[arg(long)]
    hide_stdlib: bool,
    /// Remove inlined functions; their cost goes to the functions that they are inlined into
    #[arg(long)]
    no_inlines: bool,
    /// Replace each match in a function's name; $1 or ${1} is a group
    #[arg(long, value_name = "REGEX=TEXT")]
    rename: Vec<Rename>,
    /// Make one frame of a function that calls itself
    #[arg(long)]
    collapse_recursion: bool,
}

impl From<RuleFlags> for Rules {
    fn from(flags: RuleFlags) -> Self {
        Self {
            focus: flags.focus,
            ignore: flags.ignore,
            hide: flags.hide,
            show: flags.show,
            show_from: flags.show_from,
            prune_from: flags.prune_from,
            tag_focus: flags.tag_focus,
            tag_ignore: flags.tag_ignore,
            tag_show: flags.tag_show,
            tag_hide: flags.tag_hide,
            tag_root: flags.tag_root,
            tag_leaf: flags.tag_leaf,
            hide_stdlib: flags.hide_stdlib,
            no_inlines: flags.no_inlines,
            rename: flags.rename,
            collapse_recursion: flags.collapse_recursion,
            leaf_columns: Vec::new(),
        }
    }
}

/// Warns of a flag whose pattern has matched nothing.
pub fn warn_of_unmatched((rule, text): &Unmatched) {
    let flag = match rule {
        Rule::Focus => "focus",
        Rule::Ignore => "ignore",
        Rule::Hide => "hide",
        Rule::Show => "show",
        Rule::ShowFrom => "show-from",
        Rule::PruneFrom => "prune-from",
        Rule::TagFocus => "tag-focus",
        Rule::TagIgnore => "tag-ignore",
        Rule::TagShow => "tag-show",
        Rule::TagHide => "tag-hide",
        Rule::TagRoot => "tag-root",
        Rule::TagLeaf => "tag-leaf",
        Rule::Rename => "rename",
    };
    profpipe_io::warn(format!("--{flag} '{text}' matched nothing"));
}
