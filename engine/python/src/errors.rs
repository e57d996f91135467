//! `rulec.Error`, and a subclass for each kind.

use pyo3::create_exception;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rulec::ErrorKind;

create_exception!(rulec, Error, PyValueError, "A fault in a model, a rule file or an input.");

macro_rules! subclasses {
    ($($kind:pat => $class:ident $meaning:literal,)*) => {
        $(create_exception!(rulec, $class, Error, $meaning);)*

        pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add(stringify!($class), module.py().get_type::<$class>())?;)*
            module.add("Error", module.py().get_type::<Error>())
        }

        pub fn failure(error: rulec::Error) -> PyErr {
            // The class takes the place of the word.
            let text = error.render(false);
            let text = text.strip_prefix("error: ").unwrap_or(&text).trim_end().to_string();
            match error.kind() { $($kind => $class::new_err(text),)* }
        }
    };
}

subclasses! {
    ErrorKind::File => FileError "A file cannot be read or written.",
    ErrorKind::Model => ModelError "The model is malformed or ill-typed.",
    ErrorKind::Rules => RulesError "A rule file has a mistake, or a rule changes results.",
    ErrorKind::Unsupported => UnsupportedError "It is valid, but rulec cannot do it.",
    ErrorKind::Argument => ArgumentError "An option, an input or a name is wrong.",
    ErrorKind::Run => RunError "The model fails on this data.",
    ErrorKind::Limit => LimitError "It is past a stated limit, or memory ran out.",
    ErrorKind::Device => DeviceError "A device, its driver or a plug-in has failed or is missing.",
    ErrorKind::Interrupted => Interrupted "The run was stopped.",
    _ => InternalError "The fault is rulec's own.",
}
