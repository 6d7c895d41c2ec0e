// The pages are whole without scripts. These add speed, keys, local times and the dialogs.

import "./gists.js";
import "./keys.js";
import "./marking.js";
import "./phrases.js";
import "./pulse.js";
import "./subgraphs.js";
import "./times.js";
import { openLinked } from "./dialogs.js";
import { announceContent, reveal } from "./navigation.js";

announceContent();
reveal();
openLinked();
