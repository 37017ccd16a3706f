//! Pages that are ready before a key asks for them: those that were left, and those that have been
//! counted while the user was reading.

use profpipe_io::Result;
use profpipe_query::sources::Sources;
use profpipe_stats::Measure;

use crate::pages::{self, Page};
use crate::query::Query;
use crate::store::Store;

/// All that one key can lead to, and the two pages before.
const ROOM: usize = 7;

/// What a page shows of the samples.
#[derive(Clone, PartialEq, Eq)]
pub enum Subject {
    Ranking(Measure),
    Callers(String),
    Source(String),
}

/// The oldest page comes first.
#[derive(Default)]
pub struct Shelf(Vec<(Query, Subject, Page)>);

impl Shelf {
    /// The page, which is counted now unless it is ready.
    pub fn take(
        &mut self,
        (query, subject): (&Query, &Subject),
        store: &mut Store,
        sources: &mut Sources,
    ) -> Result<Page> {
        match (self.0.iter().position(|it| (&it.0, &it.1) == (query, subject)), subject) {
            (Some(at), _) => Ok(self.0.remove(at).2),
            (None, Subject::Ranking(sort)) => pages::ranking(store, query, *sort),
            (None, Subject::Callers(name)) => pages::callers(store, query, name),
            (None, Subject::Source(name)) => pages::source(store, query, name, sources, None),
        }
    }

    pub fn put(&mut self, query: Query, subject: Subject, page: Page) {
        self.0.drain(..(self.0.len() + 1).saturating_sub(ROOM));
        self.0.push((query, subject, page));
    }
}
