"""Project status dashboard, shown in Airflow's navigation menu."""
