//! The eight classes of work.

use std::fmt;

/// How much a request matters. A lower discriminant is a *higher* class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    CriticalSecurity,
    EmergencyRealtime,
    ControlPlane,
    DirectMessaging,
    Interactive,
    Background,
    Bulk,
    Optional,
}

impl Class {
    /// Highest first.
    pub const ALL: [Self; 8] = [
        Self::CriticalSecurity,
        Self::EmergencyRealtime,
        Self::ControlPlane,
        Self::DirectMessaging,
        Self::Interactive,
        Self::Background,
        Self::Bulk,
        Self::Optional,
    ];

    /// The position in [`Class::ALL`].
    pub const fn index(self) -> usize {
        self as usize
    }

    /// Protected classes have a reserve, and are never shed.
    pub const fn is_protected(self) -> bool {
        self.index() <= Self::ControlPlane.index()
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::CriticalSecurity => "critical_security",
            Self::EmergencyRealtime => "emergency_realtime",
            Self::ControlPlane => "control_plane",
            Self::DirectMessaging => "direct_messaging",
            Self::Interactive => "interactive",
            Self::Background => "background",
            Self::Bulk => "bulk",
            Self::Optional => "optional",
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
