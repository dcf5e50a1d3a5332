/// Makes this crate a plugin. Call it once, in one of these forms:
///
/// | form | exports |
/// |---|---|
/// | `export!(fn name)` | a `fn(&Task, &Rollout)` that returns any [`IntoScore`](crate::IntoScore) |
/// | `export!(Type)` | a [`Plugin`](crate::Plugin) |
/// | `export!(environment Type)` | an [`Environment`](crate::Environment) |
/// | `export!(Type, environment Other)` | both, which read the same `config` table |
///
/// The crate needs `crate-type = ["cdylib"]`. On targets other than WASM this only checks the types.
#[macro_export]
macro_rules! export {
    (@component $reward:ty, $environment:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            struct ExportedPackage;

            impl $crate::guest::Package for ExportedPackage {
                type Reward = $reward;
                type Environment = $environment;
                const NAME: &'static str = env!("CARGO_PKG_NAME");
                const VERSION: &'static str = env!("CARGO_PKG_VERSION");
            }

            type ExportedComponent = $crate::guest::Component<ExportedPackage>;
            $crate::guest::bindings::export_component!(ExportedComponent with_types_in $crate::guest::bindings);
        };
    };
    // Also keeps a native build from calling the plugin dead code.
    (@check $type:ty, $role:ident, $constructor:ident) => {
        const _: () = {
            let _ = <$type as $crate::$role>::$constructor;
        };
    };
    (fn $function:path) => {
        const _: () = {
            struct ExportedFunction;

            impl $crate::Plugin for ExportedFunction {
                type Config = $crate::NoConfig;

                fn new(_: $crate::NoConfig) -> $crate::Result<Self> {
                    Ok(Self)
                }

                fn score(&self, task: &$crate::Task, rollout: &$crate::Rollout) -> $crate::Result<$crate::Score> {
                    $crate::IntoScore::into_score($function(task, rollout))
                }
            }

            $crate::export!(ExportedFunction);
        };
    };
    (environment $environment:ty) => {
        $crate::export!(@component $crate::guest::Absent, $environment);
        $crate::export!(@check $environment, Environment, reset);
    };
    ($reward:ty, environment $environment:ty) => {
        $crate::export!(@component $reward, $environment);
        $crate::export!(@check $reward, Plugin, new);
        $crate::export!(@check $environment, Environment, reset);
    };
    ($reward:ty) => {
        $crate::export!(@component $reward, $crate::guest::Absent);
        $crate::export!(@check $reward, Plugin, new);
    };
}
