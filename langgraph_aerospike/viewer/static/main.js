// The pages are whole without scripts. These add speed, keys, local times and the dialogs.

import "./dialogs.js";
import "./gists.js";
import "./keys.js";
import "./marking.js";
import "./subgraphs.js";
import "./times.js";
import { announceContent, reveal } from "./navigation.js";

announceContent();
reveal();
