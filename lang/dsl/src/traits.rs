//! The words that follow `is` in a declaration. `docs/language.md` says what each promises.

rulec_ir::named! {
    Trait {
        // An op has this one by having a body, and does not declare it.
        Defined "defined",
        Associative "associative", Commutative "commutative", Costly "costly", Dequantizing "dequantizing",
        Effect "effect", Elementwise "elementwise", Movement "movement", Pointwise "pointwise", Pooling "pooling",
        Pure "pure", Quantizable "quantizable", Reduction "reduction",
        // How an op's shapes fit together.
        Broadcasting "broadcasting", Convolving "convolving", Joining "joining", Multiplying "multiplying",
        Normalizing "normalizing", Reshaping "reshaping",
        // What an op does to a variable.
        Declaring "declaring", Initializing "initializing", Restoring "restoring", Reading "reading",
        Assigning "assigning", Updating "updating",
        // These are of rules.
        AsWritten "as_written", Duplicating "duplicating", FiniteProducts "finite_products", Retyping "retyping",
    }
}

impl Trait {
    pub const OF_OPS: &[Trait] = Trait::ALL.split_at(Trait::AsWritten as usize).0;
    pub const DECLARED_BY_OPS: &[Trait] = Trait::OF_OPS.split_at(1).1;
    pub const OF_RULES: &[Trait] = Trait::ALL.split_at(Trait::AsWritten as usize).1;

    pub fn word(self) -> &'static str {
        self.name()
    }

    pub fn named(word: &str) -> Option<Trait> {
        Trait::from_name(word)
    }
}
