import { createRoot } from "react-dom/client";
import { signInFromLink } from "./data/manager.ts";
import { App } from "./shell/app.tsx";
import { followTheme } from "./shell/theme.ts";
import "./styles/index.css";

followTheme();
void signInFromLink();
// A link that is pasted into an open tab does not load the page again.
addEventListener("hashchange", () => void signInFromLink());

const root = document.getElementById("console");
if (root) createRoot(root).render(<App />);
