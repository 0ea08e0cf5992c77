// Only has to compile, together with the client that hey-api makes.
import { submitScore, type Options, type BoardSettings } from "./hey/index.js";

export type Both = [Options, BoardSettings];
export const submitting = () => submitScore({ path: { board: "arena" }, body: { player: "ada", score: 1 } });
