//! `rulec fmt`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use rulec_dsl::Library;
use rulec_formats::write_whole;

use super::terminal::print;
use crate::Error;
use crate::encoding::read_text;
use crate::error::Mistake;
use crate::rules::expand_folders;

#[derive(Args)]
pub struct Fmt {
    /// Rule files, or folders of them
    #[arg(value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
    /// Change nothing; list the files that would change, and fail if there are any
    #[arg(long)]
    check: bool,
}

pub fn fmt(arguments: &Fmt) -> Result<ExitCode, Error> {
    let (mut library, mut mistakes, mut untidy) = (Library::new(&[]), vec![], false);
    for path in expand_folders(&arguments.paths)? {
        let name = path.display().to_string();
        let formatted = read_text(&path).map_err(|mistake| vec![mistake]).and_then(|text| {
            let file = library.set_file(&name, &text);
            library.formatted(file).map_err(|errors| errors.into_iter().map(Mistake::InText).collect())
        });
        match formatted {
            Err(found) => mistakes.extend(found),
            // Bytes are compared, as the encoding is part of the standard form.
            Ok(text) if fs::read(&path).is_ok_and(|bytes| bytes == text.as_bytes()) => {}
            Ok(_) if arguments.check => {
                untidy = true;
                print(&format!("{name} is not formatted\n"))?;
            }
            Ok(text) => {
                write_whole(&path, |out| out.write_all(text.as_bytes()))?;
                print(&format!("formatted {name}\n"))?;
            }
        }
    }
    Error::unless_empty(mistakes)?;
    Ok(if untidy { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
