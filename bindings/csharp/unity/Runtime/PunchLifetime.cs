using UnityEngine;

[assembly: UnityEngine.Scripting.AlwaysLinkAssembly]

namespace Punchthrough.Unity
{
    /// <summary>
    /// Closes every handle when the player quits or the editor leaves play mode, neither of which need unload the
    /// domain. Punchthrough.dll itself closes them on a domain reload.
    /// </summary>
    internal static class PunchLifetime
    {
        [RuntimeInitializeOnLoadMethod(RuntimeInitializeLoadType.SubsystemRegistration)]
        private static void SubscribeToQuitting()
        {
            // With domain reloading disabled, the previous run's subscription remains.
            Application.quitting -= Punch.Shutdown;
            Application.quitting += Punch.Shutdown;
        }
    }
}
