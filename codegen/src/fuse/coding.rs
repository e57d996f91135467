//! How the codes of a block product lie in words.
//!
//! A 32-bit word of a column's weights holds several codes. A shift and a mask leave one of them in each *part* of the
//! word, which the processor multiplies with the same part of a word of the left operand. For 4 bits and 4 parts:
//!
//! ```text
//! weights' word, lowest bits first    w0 w1 | w2 w3 | w4 w5 | w6 w7
//! step 0: word & 0x0f0f0f0f           w0      w2      w4      w6       meets the word a0 a2 a4 a6
//! step 1: word >> 4 & 0x0f0f0f0f      w1      w3      w5      w7       meets the word a1 a3 a5 a7
//! ```
//!
//! So the left operand is stored in that order, and the weights' words stay as files have them.

/// The columns whose words lie side by side.
pub const PANEL: usize = 16;

/// How the processor multiplies the parts of two words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Multiplier {
    /// Four unsigned bytes with four signed ones.
    Bytes,
    /// Four signed bytes with four signed ones.
    SignedBytes,
    /// As `Bytes`, into two sums of 16 bits.
    BytePairs,
    /// Two `i16` with two.
    Halves,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Coding {
    /// Those of a weight's code.
    pub bits: usize,
    /// The codes in a block.
    pub size: usize,
    pub multiplier: Multiplier,
}

impl Coding {
    pub fn parts(self) -> usize {
        if self.multiplier == Multiplier::Halves { 2 } else { 4 }
    }

    /// The codes in a word of weights.
    pub fn word_codes(self) -> usize {
        32 / self.bits
    }

    /// The steps that take one word of weights.
    pub fn word_steps(self) -> usize {
        self.word_codes() / self.parts()
    }

    /// The weights' code that stands for 0, unless a block has its own.
    pub fn middle(self) -> i32 {
        1 << (self.bits - 1)
    }

    /// A block of the left operand is stored as this many words of codes, then its f32 scale, and then the sum of its
    /// codes times minus [`Coding::middle`].
    pub fn steps(self) -> usize {
        self.size / self.parts()
    }

    pub fn record_words(self) -> usize {
        self.steps() + 2
    }
}
