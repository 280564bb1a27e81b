/** Preceptor's client for browsers and Node. Field names are those of the HTTP API. */

export type Id = string | number;
export type Level = "problem" | "step";

export interface Options<Name extends string = string, StepName extends string = string> {
  /** Where the service is. In a browser, it must list the page's origin in PRECEPTOR_CORS_ORIGINS. */
  url: string;
  tutor: string;
  student: Id;
  /** Which pass through the tutor, if a student has several. */
  episode?: Id;
  /** From a browser this only labels the export. To enrol by class, bind the token to the cohort. */
  cohort?: Id;
  /** The tutor's `[actions]` table, in order of preference: an outage shows the first that is open. */
  actions: Readonly<Record<Name, readonly StepName[]>>;
  /**
   * Gives a token, or your backend's response with `{"token": ...}`. It is called again when the token
   * expires. A network failure or a 5xx counts as an outage, and a 4xx is raised.
   */
  token: () => string | Response | Promise<string | Response>;
  /** Milliseconds that `decide` may take in all, token and retries included. 900 by default. */
  timeout?: number;
  /** Where unsent events and shown actions are kept: localStorage by default, and memory with null. */
  storage?: Storage | null;
  /** Gets errors from sending in the background, which are otherwise unhandled rejections. */
  onError?: (error: PreceptorError) => void;
  fetch?: typeof fetch;
}

export interface Timed {
  /** When it happened; by default, now. */
  at?: string | Date;
}

export interface Situation<Action extends string = string> extends Timed {
  level?: Level;
  problem?: Id;
  /** The state before the action; null is unknown. Leave it out for a tutor with tracked features. */
  features?: Record<string, number | null>;
  /** For tracked features: the skills about to be practised. */
  skills?: readonly string[];
  allowed?: readonly Action[];
  /** For a step; by default, the episode's last problem-level action. */
  problem_action?: Action;
}

export interface Decision<Action extends string = string> {
  request_id: Id;
  action: Action;
  probability: number;
  probabilities: Partial<Record<Action, number>>;
  /** The student's weight on each of the policy's strategies. */
  clusters: number[];
  /** The version that chose; null for a fallback or a reported choice. */
  policy: string | null;
  /** Why the local default is shown; null if it is not. */
  fallback: string | null;
}

export interface Step extends Timed {
  type: "step";
  request_id: Id;
  action: "elicit" | "tell";
  problem?: Id;
  skills?: readonly string[];
  /** At the first attempt. */
  correct?: boolean | null;
  hints?: number | null;
  seconds?: number | null;
}

export interface Choice<Action extends string = string> extends Situation<Action> {
  type: "choice";
  request_id: Id;
  action: Action;
  chosen_by?: "student" | "tutor" | "policy";
  probability?: number;
}

export interface Result extends Timed {
  type: "result";
  request_id: Id;
  /** It must lie in the tutor's `reward_range`. Without one, a student's token can post no reward. */
  reward?: number | null;
  correct?: boolean | null;
  seconds?: number | null;
}

/** Needs a key: a student's token cannot post scores. */
export interface Test extends Timed {
  type: "test";
  phase: "pre" | "post";
  score: number;
  max_score?: number;
  name?: string;
}

export interface End extends Timed {
  type: "end";
  finished?: boolean;
  /** Needs a key: a student's token cannot post it. */
  training_minutes?: number;
}

export type LessonEvent<Action extends string = string> = Step | Choice<Action> | Result | Test | End;

/** A fault in the integration. No fallback hides it. */
export class PreceptorError extends Error {
  code: string;
  field: string | null;
  /** The HTTP status, where a whole request was refused. */
  status: number | null;
  /** Events that the service refused. They are not sent again; the others were taken. */
  rejected: { event: LessonEvent; error: { code: string; message: string; field: string | null } }[];
}

/** One student's pass through one tutor. */
export class Episode<Name extends string = string, StepName extends string = string> {
  constructor(options: Options<Name, StepName>);
  /** How many events are still to be sent. */
  readonly unsent: number;
  /**
   * What to show next. Unsent events go with it. In an outage it gives `fallback`, or else the first open
   * action, and reports it later. A repeated `request_id` gives the same action, across reloads and tabs.
   */
  decide(
    request_id: Id,
    situation?: Situation<Name | StepName> & { fallback?: Name | StepName },
  ): Promise<Decision<Name | StepName>>;
  /** Keep an event, to go with the next decision or within two seconds. */
  record(event: LessonEvent<Name | StepName>): void;
  /** Send what is unsent now. False means an outage, and that the events are kept. */
  flush(): Promise<boolean>;
  /** For signing out: flush, stop sending, and if all was sent leave nothing on this computer. */
  close(): Promise<boolean>;
}
