//! `rulec compare`.

use super::commands::Compare;
use super::models::screen;
use super::progress;
use super::terminal::print;
use crate::{CompareOptions, Error, Likeness, tools};

/// Says whether the models are as alike as was asked.
pub fn compare(Compare { source, other, data, inputs, tolerance, seed, json, passes }: Compare) -> Result<bool, Error> {
    let options = screen(&passes, &source)?;
    let running = CompareOptions { data, inputs: tools::read_arrays(&inputs)?, tolerance, seed };
    progress::doing("comparing");
    let comparison = crate::compare(&source.model, &other, &options, &running)?;
    print(&if json { comparison.to_json() + "\n" } else { comparison.to_string() })?;
    Ok(comparison.verdict == Likeness::Equal || (comparison.verdict == Likeness::Close && tolerance.is_some()))
}
